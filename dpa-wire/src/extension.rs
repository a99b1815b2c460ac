//! The format that the name of an output file asks for. Letter case never matters.

use std::path::Path;

/// The extensions of a capture, apart from compression.
pub const CAPTURE: &[&str] = &["pcap", "pcapng"];
/// The extensions of a profile.
pub const PROFILE: &[&str] = &["svg", "folded"];

/// Extensions that name a format. Any other, such as `out` or `txt`, asks for none.
const FORMATS: &[&str] = &[
    // Compression and archives.
    "7z",
    "br",
    "bz",
    "bz2",
    "bzip2",
    "gz",
    "gzip",
    "lz",
    "lz4",
    "lzma",
    "lzo",
    "rar",
    "svgz",
    "sz",
    "tar",
    "tbz2",
    "tgz",
    "txz",
    "tzst",
    "xz",
    "z",
    "zip",
    "zst",
    "zstd",
    // Captures.
    "erf",
    "ntar",
    "pcap",
    "pcapng",
    "snoop",
    // Traces, profiles and data.
    "csv",
    "folded",
    "json",
    "pb",
    "perfetto-trace",
    "pftrace",
    "pprof",
    "toml",
    "xml",
    "yaml",
    "yml",
    // Pictures and documents.
    "gif",
    "htm",
    "html",
    "jpeg",
    "jpg",
    "pdf",
    "png",
    "svg",
    "webp",
];

/// A name asks for a format that is not written.
#[derive(Debug, thiserror::Error)]
#[error("the name asks for .{asked}, which is not supported here: use .{}", supported.join(" or ."))]
pub struct Unsupported {
    asked: &'static str,
    supported: &'static [&'static str],
}

/// Refuses a name that asks for a format other than the `supported` ones.
pub fn check(path: &Path, supported: &'static [&'static str]) -> Result<(), Unsupported> {
    let name = path.to_string_lossy();
    match FORMATS.iter().find(|format| strip(&name, format).is_some()) {
        Some(asked) if !supported.contains(asked) => Err(Unsupported { asked, supported }),
        _ => Ok(()),
    }
}

/// `name` without its last dot and what follows, if that is `extension`.
pub fn strip<'a>(name: &'a str, extension: &str) -> Option<&'a str> {
    let (stem, last) = name.rsplit_once('.')?;
    last.eq_ignore_ascii_case(extension).then_some(stem)
}
