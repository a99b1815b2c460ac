//! Small pieces of wording.

use dpa_abi::text::escaped;

/// `1234567` as `1,234,567`.
pub fn grouped(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (at, digit) in digits.char_indices() {
        if at > 0 && (digits.len() - at).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// `1 frame`, `2 frames`.
pub fn count(number: u64, noun: &str) -> String {
    format!(
        "{} {noun}{}",
        grouped(number),
        if number == 1 { "" } else { "s" }
    )
}

/// Text of several lines, each of them [`escaped`].
pub fn printable(text: &str) -> String {
    let lines = text.split('\n').map(|line| escaped(line).to_string());
    lines.collect::<Vec<_>>().join("\n")
}

/// [`escaped`] text as XML character data.
pub fn xml(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in escaped(text).to_string().chars() {
        match character {
            '&' | '<' | '>' | '"' | '\'' => safe += &format!("&#{};", u32::from(character)),
            _ => safe.push(character),
        }
    }
    safe
}
