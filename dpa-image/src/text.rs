//! Makes text from a file fit to print.

use std::fmt::{self, Write};

/// Longer names help no reader of a report, and a crafted file could multiply them.
const MAX_NAME_BYTES: usize = 512;

pub(crate) fn printable(text: &str) -> String {
    dpa_abi::text::escaped(text).to_string()
}

/// A symbol's name as its source spells it, without Rust's hash.
pub(crate) fn demangled(name: &str) -> String {
    demangled_within(name, MAX_NAME_BYTES)
}

/// As [`demangled`], cut after `max_bytes` in place of the usual limit.
pub(crate) fn demangled_within(name: &str, max_bytes: usize) -> String {
    let mut shown = BoundedString {
        text: String::new(),
        max_bytes,
    };
    if write!(shown, "{:#}", rustc_demangle::demangle(name)).is_err() {
        shown.text.push_str("...");
    }
    printable(&shown.text)
}

/// A string whose writes fail once it is full. That also stops the demangler, which can expand a
/// short symbol to a megabyte.
struct BoundedString {
    text: String,
    max_bytes: usize,
}

impl Write for BoundedString {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        let fitting = text.floor_char_boundary(self.max_bytes - self.text.len());
        self.text.push_str(&text[..fitting]);
        if fitting == text.len() {
            Ok(())
        } else {
            Err(fmt::Error)
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn long_names_are_cut_between_characters() {
        let shown = super::demangled(&"€".repeat(1000));
        assert_eq!(shown, "€".repeat(170) + "...");
    }
}
