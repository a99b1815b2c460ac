//! Values of a [`Layout`] as people type and read them.

use std::net::IpAddr;

use serde_json::Value;

use self::ValueErrorKind::{LeadingZero, Malformed, OutOfRange, WrongFields, WrongLength};
use super::layout::{Form, Layout};

/// Text that is no value of the type it was read as.
#[derive(Debug, thiserror::Error)]
#[error("`{value}` is not a {layout}{}", kind.hint())]
pub struct ValueError {
    value: String,
    layout: String,
    kind: ValueErrorKind,
}

/// What is wrong with the text of a [`ValueError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ValueErrorKind {
    /// It cannot be read as the type at all.
    Malformed,
    /// It is an integer such as `0800`, which may be meant as hexadecimal, octal or decimal.
    LeadingZero,
    /// It is an integer that the type cannot hold.
    OutOfRange,
    /// The type is an array, and the text is neither a list nor an address of its length.
    WrongLength,
    /// The type is a struct, and the text is not an object with exactly its fields.
    WrongFields,
}

impl ValueError {
    /// What is wrong.
    pub fn kind(&self) -> ValueErrorKind {
        self.kind
    }
}

impl ValueErrorKind {
    fn hint(self) -> &'static str {
        match self {
            Self::Malformed => "",
            Self::LeadingZero => {
                ": write 0x before hexadecimal, and no leading zero before decimal"
            }
            Self::OutOfRange => ": it is out of range",
            Self::WrongLength => ": write a JSON list of that length",
            Self::WrongFields => ": write a JSON object with those fields",
        }
    }
}

impl Layout {
    /// The bytes of a value given as text.
    ///
    /// Integers are decimal or `0x` hexadecimal, and one such as `0800` is refused as ambiguous.
    /// Arrays and structs are JSON. An array of 4, 6 or 16 bytes
    /// may also be an IPv4, MAC or IPv6 address.
    pub fn encode(&self, text: &str) -> Result<Vec<u8>, ValueError> {
        // As JSON, an integer beyond 64 bits would be rounded to a float.
        let json = serde_json::from_str(text)
            .ok()
            .filter(|value: &Value| !value.is_f64());
        let value = json.unwrap_or_else(|| Value::from(text));
        let mut bytes = Vec::new();
        self.append(&value, &mut bytes)?;
        Ok(bytes)
    }

    fn append(&self, value: &Value, bytes: &mut Vec<u8>) -> Result<(), ValueError> {
        let text = value
            .as_str()
            .map_or_else(|| value.to_string(), str::to_owned);
        let refuse = |kind| ValueError {
            value: crate::text::printable(&text),
            layout: self.to_string(),
            kind,
        };
        match (&self.form, value) {
            (Form::Unit, Value::Null) => {}
            (Form::Integer { signed }, _) => {
                let number = integer(&text).ok_or_else(|| refuse(Malformed))?;
                let digits = text.trim().trim_start_matches(['-', '+']).as_bytes();
                // A single digit is the same in every base.
                if matches!(digits, [b'0', b'0'..=b'9' | b'_', ..]) && number.unsigned_abs() >= 10 {
                    return Err(refuse(LeadingZero));
                }
                let span = 1i128 << (8 * self.size());
                let least = if *signed { -span / 2 } else { 0 };
                if !(least..least + span).contains(&number) {
                    return Err(refuse(OutOfRange));
                }
                bytes.extend(&number.to_le_bytes()[..self.size()]);
            }
            (Form::Array(element, len), Value::Array(values)) if values.len() == *len => {
                values
                    .iter()
                    .try_for_each(|value| element.append(value, bytes))?;
            }
            (Form::Array(element, len), _) => {
                let address =
                    address(&text).filter(|address| element.size() == 1 && address.len() == *len);
                bytes.extend(address.ok_or_else(|| refuse(WrongLength))?);
            }
            (Form::Struct(_, fields), Value::Object(values))
                if values.len() == fields.len()
                    && fields.iter().all(|(name, _)| values.contains_key(name)) =>
            {
                fields
                    .iter()
                    .try_for_each(|(name, field)| field.append(&values[name], bytes))?;
            }
            (Form::Struct(..), _) => return Err(refuse(WrongFields)),
            (Form::Unit | Form::Atomic, _) => return Err(refuse(Malformed)),
        }
        Ok(())
    }

    /// The value in `bytes`, as JSON; `None` if they are not of this type's size.
    pub fn decode(&self, bytes: &[u8]) -> Option<Value> {
        if bytes.len() != self.size() {
            return None;
        }
        Some(match &self.form {
            Form::Unit => Value::Null,
            Form::Atomic => return None,
            Form::Integer { signed } => {
                let mut word = [0; 8];
                word[8 - bytes.len()..].copy_from_slice(bytes);
                let (word, unused) = (u64::from_le_bytes(word), 64 - 8 * bytes.len());
                if *signed {
                    (word.cast_signed() >> unused).into()
                } else {
                    (word >> unused).into()
                }
            }
            Form::Array(element, _) => bytes
                .chunks(element.size().max(1))
                .map(|bytes| element.decode(bytes))
                .collect::<Option<_>>()?,
            Form::Struct(_, fields) => {
                let mut rest = bytes;
                let field = |(name, layout): &(String, Layout)| {
                    Some((
                        name.clone(),
                        layout.decode(rest.split_off(..layout.size())?)?,
                    ))
                };
                Value::Object(fields.iter().map(field).collect::<Option<_>>()?)
            }
        })
    }
}

fn integer(text: &str) -> Option<i128> {
    let text = text.trim().replace('_', "");
    match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => u128::from_str_radix(digits, 16).ok()?.try_into().ok(),
        None => text.parse().ok(),
    }
}

fn address(text: &str) -> Option<Vec<u8>> {
    match text.parse() {
        Ok(IpAddr::V4(address)) => Some(address.octets().into()),
        Ok(IpAddr::V6(address)) => Some(address.octets().into()),
        Err(_) => parse_mac(text).map(Vec::from),
    }
}

/// Reads six hexadecimal bytes joined by `:` or `-`. Not a stable interface.
#[doc(hidden)]
pub fn parse_mac(text: &str) -> Option<[u8; 6]> {
    let byte = |digits: &str| {
        let plain = digits.len() <= 2 && digits.bytes().all(|digit| digit.is_ascii_hexdigit());
        u8::from_str_radix(digits, 16).ok().filter(|_| plain)
    };
    text.split([':', '-'])
        .map(byte)
        .collect::<Option<Vec<u8>>>()?
        .try_into()
        .ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn layout(spelling: &str) -> Layout {
        let layout = Layout::try_from(spelling.to_owned()).unwrap();
        assert_eq!(layout.to_string(), spelling);
        layout
    }

    #[test]
    fn text_becomes_little_endian_bytes_and_back() {
        let route = layout("Route { to: [u8; 4], via: [u8; 6], cost: i16, ports: [u16; 2] }");
        let text = r#"{"cost": -2, "to": "192.0.2.1", "via": "02:00:00:00:00:ff", "ports": [7, "0x1234"]}"#;
        let bytes = route.encode(text).unwrap();
        assert_eq!(
            bytes,
            [
                192, 0, 2, 1, 2, 0, 0, 0, 0, 0xff, 0xfe, 0xff, 7, 0, 0x34, 0x12
            ]
        );
        let expected = json!({"to": [192, 0, 2, 1], "via": [2, 0, 0, 0, 0, 255], "cost": -2, "ports": [7, 0x1234]});
        assert_eq!(route.decode(&bytes), Some(expected));
        assert_eq!(
            layout("u64").encode("18446744073709551615").unwrap(),
            [0xff; 8]
        );
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        for (spelling, text, kind) in [
            ("u8", "256", OutOfRange),
            ("u8", "-1", OutOfRange),
            ("i8", "128", OutOfRange),
            ("u64", "1.5", Malformed),
            ("u16", "0800", LeadingZero),
            ("i16", "-010", LeadingZero),
            ("u64", "18446744073709551616", OutOfRange),
            ("u64", "0x10000000000000000", OutOfRange),
            ("[u8; 4]", "::1", WrongLength),
            ("[u8; 2]", "[1]", WrongLength),
            ("P { x: u8 }", r#"{"y": 1}"#, WrongFields),
        ] {
            let refused = layout(spelling).encode(text).map_err(|error| error.kind());
            assert_eq!(refused, Err(kind), "{text} as {spelling}");
        }
    }

    #[test]
    fn a_type_nested_without_end_is_refused() {
        assert!(Layout::try_from("[".repeat(1 << 20)).is_err());
    }
}
