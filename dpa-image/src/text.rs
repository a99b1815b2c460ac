//! Makes text from a file fit to print.

/// Longer names help no reader, and a crafted file could multiply them.
const MAX_SHOWN_CHARS: usize = 512;

/// Replaces control characters, so that a file cannot drive the terminal.
pub(crate) fn printable(text: &str) -> String {
    text.replace(char::is_control, "\u{FFFD}")
}

/// A symbol's name as its source spells it, without Rust's hash.
pub(crate) fn demangled(name: &str) -> String {
    let name = format!("{:#}", rustc_demangle::demangle(name));
    match name.char_indices().nth(MAX_SHOWN_CHARS) {
        Some((cut, _)) => printable(&name[..cut]) + "...",
        None => printable(&name),
    }
}
