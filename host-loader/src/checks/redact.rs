//! Keeps addresses and serial numbers out of a report that is meant to be passed on.

/// Replaces whatever looks like a MAC, IP, PCI or memory address, or a GUID. Statuses and syndromes
/// are too short to match, so they are kept.
pub(super) fn redact(text: &str) -> String {
    let may_be_address = |c: char| c.is_ascii_hexdigit() || c == ':' || c == '.';
    let mut redacted = String::new();
    for piece in text.split_inclusive(|c| !may_be_address(c)) {
        let word = piece.trim_end_matches(|c: char| !c.is_ascii_hexdigit());
        redacted += if is_address(word) { "…" } else { word };
        redacted += &piece[word.len()..];
    }
    redacted
}

fn is_address(word: &str) -> bool {
    let count = |separator| word.matches(separator).count();
    let is_long_number = word.split([':', '.']).any(|digits| digits.len() >= 8);
    let is_ipv6 = word.contains("::") && word.len() >= 7;
    let is_pci = count(':') == 2 && count('.') == 1 && word.len() == "0000:03:00.0".len();
    is_long_number || count(':') >= 3 || count('.') >= 3 || is_ipv6 || is_pci
}

#[cfg(test)]
mod tests {
    use super::redact;

    #[test]
    fn addresses_go_and_causes_stay() {
        for (text, expected) in [
            ("at 0x7f5eed000040, under 0x1234.", "at 0x…, under 0x1234."),
            ("from 02:d9:a0:00:00:01 to 192.0.2.1.", "from … to …."),
            (
                "fe80::1 on 0000:03:00.0: rocexb83fd20300a1b2c3",
                "… on …: rocex…",
            ),
            ("guid b83f:d203:00a1:b2c3", "guid …"),
        ] {
            assert_eq!(redact(text), expected);
        }
        let kept = "Status is 0x3, syndrome 0x775dd0 at src/bin/selftest.rs:12:5; see Route::other_device, 25.01";
        assert_eq!(redact(kept), kept);
    }
}
