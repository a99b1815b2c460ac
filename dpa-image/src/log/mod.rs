//! The log and trace calls of an image, and the text of their records.
//!
//! This is for `dpa-host`, and is not a stable interface.

mod format;

use std::fmt::Write;

use dpa_abi::log::{MAX_VALUES, Record, SECTION, SiteHead};
use dpa_abi::manifest::FORMAT;
use dpa_abi::zerocopy::FromBytes;
use serde::Deserialize;

use crate::{Error, Image, text};
use format::Placeholder;
pub use format::Value;

/// Each site starts with a pointer, and has its alignment.
const ALIGN: usize = 8;
/// The linker script starts the section with a byte, so that no id is 0.
const FIRST_ID: usize = ALIGN;

/// One call of a log or trace macro in the program's source. Its text is safe to print.
#[derive(Clone, Debug)]
pub struct Site {
    /// The id by which its records refer to it: its offset in the section.
    pub id: u32,
    /// The address of a `u32` in the image's data. The call does nothing while that is 0.
    pub switch: u64,
    /// Which macro it is.
    pub kind: Kind,
    /// The stream that it names, or else its module.
    pub stream: String,
    /// The path of its module.
    pub module: String,
    /// The path of its source file.
    pub file: String,
    /// Its line there.
    pub line: u32,
    /// For an event or a span, the name of each value.
    pub fields: Vec<String>,
    pieces: Vec<Piece>,
}

/// The macros of `device-rt` that make a [`Site`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
    Event,
    Span,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged)]
enum Piece {
    Text(String),
    Placeholder(Placeholder),
}

#[derive(Deserialize)]
struct Description {
    kind: Kind,
    stream: Option<String>,
    pieces: Vec<Piece>,
    #[serde(default)]
    fields: Vec<String>,
}

impl Image {
    /// The log and trace calls that were compiled in, in order of id. Not a stable interface.
    #[doc(hidden)]
    pub fn log_sites(&self) -> Result<Vec<Site>, Error> {
        let section = self.section_data(SECTION);
        let (mut sites, mut id) = (Vec::new(), FIRST_ID);
        while id < section.len() {
            let (site, len) = Site::parse(id, &section[id..])?;
            if !self.is_variable(site.switch) {
                return Err(damaged(id, "has its switch outside the image's data"));
            }
            sites.push(site);
            id += len.next_multiple_of(ALIGN);
        }
        Ok(sites)
    }

    /// The values of a record that this image's code made. Not a stable interface.
    #[doc(hidden)]
    pub fn log_values(&self, record: &Record) -> [Value<'_>; MAX_VALUES] {
        std::array::from_fn(|index| Value::of(record, index, self))
    }

    fn is_variable(&self, address: u64) -> bool {
        let mut data = self.segments().filter(|segment| segment.writable);
        address.is_multiple_of(4)
            && data.any(|segment| {
                let offset = address.checked_sub(segment.address);
                offset.is_some_and(|offset| offset < segment.size.saturating_sub(3))
            })
    }
}

/// Appends a [piece](Record::text) to `unfinished`, a message that the device has formatted. If the
/// piece ends the message, this empties `unfinished` and returns the message as lines that are safe
/// to print.
pub fn finished_lines(unfinished: &mut Vec<u8>, piece: &[u8]) -> Vec<String> {
    let end = piece.iter().position(|&byte| byte == 0);
    unfinished.extend(&piece[..end.unwrap_or(piece.len())]);
    if end.is_none() {
        return Vec::new();
    }
    let message = std::mem::take(unfinished);
    let message = String::from_utf8_lossy(&message);
    message.lines().map(text::printable).collect()
}

fn damaged(id: usize, what: &str) -> Error {
    Error::damaged(format!("the record at offset {id} of {SECTION} {what}"))
}

impl Site {
    /// The site at the start of `bytes`, and its length.
    fn parse(id: usize, bytes: &[u8]) -> Result<(Self, usize), Error> {
        let cut = || damaged(id, "is cut off");
        let (switch, rest) = u64::read_from_prefix(bytes).map_err(|_| cut())?;
        let (head, rest) = SiteHead::read_from_prefix(rest).map_err(|_| cut())?;
        if !(1..=FORMAT).contains(&(head.format as usize)) {
            return Err(Error::foreign(format!(
                "its log records have format {}, and this version reads format {FORMAT}",
                head.format
            )));
        }
        let (body, rest) = rest
            .split_at_checked(head.text_len as usize)
            .ok_or_else(cut)?;
        let body = String::from_utf8_lossy(body);
        let [module, file, json] = body.splitn(3, '\0').collect::<Vec<_>>()[..] else {
            return Err(cut());
        };
        let mut description = serde_json::from_str::<Description>(json)
            .ok()
            .filter(Description::fits_a_record)
            .ok_or_else(|| damaged(id, "is malformed"))?;
        for piece in &mut description.pieces {
            if let Piece::Text(words) = piece {
                *words = text::printable(words);
            }
        }
        let site = Self {
            id: id as u32,
            switch,
            kind: description.kind,
            stream: text::printable(description.stream.as_deref().unwrap_or(module)),
            module: text::printable(module),
            file: text::printable(file),
            line: head.line,
            fields: description
                .fields
                .iter()
                .map(|name| text::printable(name))
                .collect(),
            pieces: description.pieces,
        };
        Ok((site, bytes.len() - rest.len()))
    }

    /// The message that a record with these values stands for; or an event's or span's name.
    pub fn text(&self, values: &[Value<'_>; MAX_VALUES]) -> String {
        let mut text = String::new();
        for piece in &self.pieces {
            let _ = match piece {
                Piece::Text(words) => text.write_str(words),
                Piece::Placeholder(placeholder) => {
                    text.write_str(&placeholder.show(values[placeholder.value]))
                }
            };
        }
        text
    }
}

impl Description {
    fn fits_a_record(&self) -> bool {
        let fits =
            |piece: &Piece| !matches!(piece, Piece::Placeholder(it) if it.value >= MAX_VALUES);
        self.fields.len() <= MAX_VALUES && self.pieces.iter().all(fits)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn site(format: u32, json: &str) -> Vec<u8> {
        let text = format!("app\0src/\x1bmain.rs\0{json}");
        let head = [0x8000_0008, 0, format, 7, text.len() as u32].map(u32::to_le_bytes);
        [head.as_flattened(), text.as_bytes()].concat()
    }

    const GOOD: &str = r#"{"kind":"warn","pieces":["\u001b[2J",{"value":1,"width":3,"align":">","fill":"\u0007"}]}"#;

    #[test]
    fn no_control_code_gets_through() {
        let (site, _) = Site::parse(8, &site(1, GOOD)).unwrap();
        assert_eq!((&*site.stream, &*site.file), ("app", r"src/\u{1b}main.rs"));
        assert_eq!(site.text(&[Value::Unsigned(4); 6]), r"\u{1b}[2J\u{7}\u{7}4");
    }

    #[test]
    fn bad_records_are_refused() {
        let complaint = |bytes: &[u8]| Site::parse(8, bytes).unwrap_err().to_string();
        assert!(complaint(&site(99, GOOD)).contains("have format 99"));
        for json in [
            r#"{"kind":"shout","pieces":[]}"#,
            r#"{"kind":"info","pieces":[{"value":6}]}"#,
            r#"{"kind":"info","pieces":[{"value":0,"width":4000000000}]}"#,
            r#"{"kind":"event","pieces":[],"fields":["a","b","c","d","e","f","g"]}"#,
        ] {
            assert!(complaint(&site(1, json)).contains("is malformed"), "{json}");
        }
        let good = site(1, GOOD);
        for len in 0..good.len() {
            assert!(complaint(&good[..len]).contains("is cut off"));
        }
    }

    #[test]
    fn no_damage_causes_a_panic() {
        let good = site(1, GOOD);
        for (at, byte) in (0..good.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
            let mut bytes = good.clone();
            bytes[at] = byte;
            if let Ok((site, _)) = Site::parse(8, &bytes) {
                assert!(
                    !site
                        .text(&[Value::Char('\n'); 6])
                        .contains(char::is_control)
                );
            }
        }
    }
}
