//! The one way in which text from an image, a device, a peer or a file is made safe to print.

use core::fmt;

/// `escape_debug` would escape these, but ordinary text needs them: what quotes a string literal,
/// the no-break and ideographic spaces, and the joiners of Persian words and emoji.
const ORDINARY: [char; 8] = [
    '\\', '\'', '"', '\u{a0}', '\u{202f}', '\u{3000}', '\u{200c}', '\u{200d}',
];

/// Shows `text` on one line, with Rust's escapes for whatever could drive a terminal or disguise
/// the text around it: control codes, direction overrides and other format characters.
///
/// Escaping twice changes nothing.
pub fn escaped(text: &str) -> impl fmt::Display {
    fmt::from_fn(move |f| {
        text.split_inclusive(ORDINARY).try_for_each(|piece| {
            let body = piece.trim_end_matches(ORDINARY);
            write!(f, "{}{}", body.escape_debug(), &piece[body.len()..])
        })
    })
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::ToString;

    use super::escaped;

    #[test]
    fn what_drives_a_terminal_or_hides_text_is_escaped_once() {
        let shown = r"\n\t\0\u{1b}[2J\u{7f}\u{9b}\u{202e}\u{2066}\u{200b}\u{2028}\u{feff}";
        let text = "\n\t\0\x1b[2J\x7f\u{9b}\u{202e}\u{2066}\u{200b}\u{2028}\u{feff}";
        assert_eq!(escaped(text).to_string(), shown);
        assert_eq!(escaped(shown).to_string(), shown);
    }

    #[test]
    fn quotes_and_other_scripts_stay() {
        for text in [
            "",
            r#"<&'a é>::"C:\x"\"#,
            "受信\u{3000}完了 नमस्ते שלום e\u{301}\u{a0}: می\u{200c}رود 👩\u{200d}🔧",
        ] {
            assert_eq!(escaped(text).to_string(), text);
        }
    }
}
