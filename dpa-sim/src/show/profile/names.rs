//! Abbreviates demangled function names and file paths, to fit a table or a flame graph.

/// Stands for a function that the image does not name.
pub(super) const UNKNOWN: &str = "(unknown)";

/// The last two parts of a path, as in `Port::receive`. A trait's method goes by its type.
pub(super) fn short_function(name: &str) -> String {
    let parts = split_outside_brackets(name);
    let last = &parts[parts.len().saturating_sub(2)..];
    let plain = last.iter().map(|&part| {
        let inner = part.strip_prefix('<').unwrap_or(part);
        let inner = inner.rsplit(" for ").next().unwrap_or(inner);
        let path = inner.split(" as ").next().unwrap_or(inner);
        let path = path.split(['<', '>']).next().unwrap_or(path);
        let word = path.rsplit("::").next().unwrap_or(path);
        word.trim_start_matches("impl ")
    });
    plain.collect::<Vec<_>>().join("::")
}

/// The parts between `::`, without those that are only generic arguments.
fn split_outside_brackets(name: &str) -> Vec<&str> {
    let (mut parts, mut start, mut depth) = (Vec::new(), 0, 0_usize);
    for (at, byte) in name.bytes().enumerate() {
        match byte {
            b'<' => depth += 1,
            b'>' if !name[..at].ends_with('-') => depth = depth.saturating_sub(1),
            b':' if depth == 0 && at >= start && name[at..].starts_with("::") => {
                parts.push(&name[start..at]);
                start = at + 2;
            }
            _ => {}
        }
    }
    parts.push(&name[start..]);
    let is_arguments = |part: &str| part.starts_with('<') && !part.starts_with("<impl ");
    let rest = parts[1..].iter().filter(|part| !is_arguments(part));
    parts[..1].iter().chain(rest).copied().collect()
}

/// A path from the directory above its `src`, which is as a rule the crate; or else its last part.
pub(super) fn short_file(path: &str) -> &str {
    let before = path.rfind("/src/").map_or(path, |at| &path[..at]);
    before.rfind('/').map_or(path, |at| &path[at + 1..])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_keep_what_tells_them_apart() {
        for (name, short) in [
            ("memcpy", "memcpy"),
            ("device_rt::port::Port::receive", "Port::receive"),
            ("core::cell::Cell<T>::get", "Cell::get"),
            ("<a::Port as b::Slot>::arm", "Port::arm"),
            ("core::num::<impl u32>::to_be", "u32::to_be"),
            ("a::<impl b::Ord for c::Key>::cmp", "Key::cmp"),
            ("core::ptr::read::<fn() -> a::B>", "ptr::read"),
            (":::é>", "::\u{3a}é"),
        ] {
            assert_eq!(short_function(name), short);
        }
        assert_eq!(short_file("/a/core/src/ptr/mod.rs"), "core/src/ptr/mod.rs");
        assert_eq!(short_file("/a/b/handler.c"), "handler.c");
    }
}
