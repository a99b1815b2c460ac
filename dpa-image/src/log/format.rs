//! Shows a record's values as `core::fmt` would have.

use std::fmt;
use std::net::Ipv4Addr;

use dpa_abi::log::{Record, Type};
use serde::Deserialize;

use crate::Image;

/// One argument of a log or trace call. Its `Display` shows control and format characters as escapes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// An unsigned integer.
    Unsigned(u64),
    /// A signed integer, and how many bits its type has.
    Signed(i64, u32),
    /// A `bool`.
    Bool(bool),
    /// A `char`.
    Char(char),
    /// An IPv4 address.
    Ipv4(Ipv4Addr),
    /// A MAC address.
    Mac([u8; 6]),
    /// Text that the image holds.
    Str(&'a str),
    /// A word that is not what its type says.
    Unknown(u64),
}

impl<'a> Value<'a> {
    pub(super) fn of(record: &Record, index: usize, image: &'a Image) -> Self {
        let word = record.values[index];
        let [a, b, c, d, e, f, ..] = word.to_le_bytes();
        let value = match Type(record.types >> (index * Type::BITS) & ((1 << Type::BITS) - 1)) {
            Type::UNSIGNED => Some(Self::Unsigned(word)),
            Type::I8 => Some(Self::Signed(word as i64, 8)),
            Type::I16 => Some(Self::Signed(word as i64, 16)),
            Type::I32 => Some(Self::Signed(word as i64, 32)),
            Type::I64 => Some(Self::Signed(word as i64, 64)),
            Type::BOOL => Some(Self::Bool(word != 0)),
            Type::CHAR => char::from_u32(word as u32).map(Self::Char),
            Type::IPV4 => Some(Self::Ipv4([a, b, c, d].into())),
            Type::MAC => Some(Self::Mac([a, b, c, d, e, f])),
            // The pointer of an empty string may be anything.
            Type::STR if word >> 32 == 0 => Some(Self::Str("")),
            Type::STR => image
                .loaded_bytes(word & u64::from(u32::MAX), word >> 32)
                .and_then(|bytes| str::from_utf8(bytes).ok())
                .map(Self::Str),
            _ => None,
        };
        value.unwrap_or(Self::Unknown(word))
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&Placeholder::default().show(*self))
    }
}

/// A `{...}` placeholder in a message: the index of its value, and its format.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(super) struct Placeholder {
    pub(super) value: usize,
    fill: Option<char>,
    align: Option<char>,
    plus: bool,
    alternate: bool,
    zero: bool,
    width: u8,
    style: Option<char>,
}

impl Placeholder {
    pub(super) fn show(&self, value: Value<'_>) -> String {
        let debug = self.style == Some('?');
        let text = match value {
            Value::Unsigned(number) => return self.integer(false, number),
            Value::Signed(number, _) if debug || self.style.is_none() => {
                return self.integer(number < 0, number.unsigned_abs());
            }
            // Other bases show the two's complement.
            Value::Signed(number, bits) => {
                return self.integer(false, number as u64 & !u64::MAX.unbounded_shl(bits));
            }
            Value::Char(letter) if debug => format!("{letter:?}"),
            Value::Str(text) if debug => format!("{text:?}"),
            Value::Char(letter) => letter.to_string(),
            Value::Str(text) => text.to_string(),
            Value::Bool(flag) => flag.to_string(),
            Value::Ipv4(address) => address.to_string(),
            Value::Mac(bytes) => bytes.map(|byte| format!("{byte:02x}")).join(":"),
            Value::Unknown(word) => format!("<unknown {word:#x}>"),
        };
        self.pad(&text, '<')
    }

    fn integer(&self, negative: bool, magnitude: u64) -> String {
        let (base, digits) = match self.style {
            Some('x') => ("0x", format!("{magnitude:x}")),
            Some('X') => ("0x", format!("{magnitude:X}")),
            Some('o') => ("0o", format!("{magnitude:o}")),
            Some('b') => ("0b", format!("{magnitude:b}")),
            _ => ("", magnitude.to_string()),
        };
        let sign = match (negative, self.plus) {
            (true, _) => "-",
            (false, true) => "+",
            (false, false) => "",
        };
        let prefix = [sign, if self.alternate { base } else { "" }].concat();
        let least =
            usize::from(if self.zero { self.width } else { 0 }).saturating_sub(prefix.len());
        self.pad(&format!("{prefix}{digits:0>least$}"), '>')
    }

    fn pad(&self, text: &str, default_align: char) -> String {
        let padding = usize::from(self.width).saturating_sub(text.chars().count());
        let before = match self.align.unwrap_or(default_align) {
            '<' => 0,
            '^' => padding / 2,
            _ => padding,
        };
        let fill = |count| self.fill.unwrap_or(' ').to_string().repeat(count);
        crate::text::printable(&[&fill(before), text, &fill(padding - before)].concat())
    }
}
