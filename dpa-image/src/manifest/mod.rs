//! What an image says of its entry points, and of what each needs.

mod layout;
mod value;

use std::fmt;

use dpa_abi::manifest::{FORMAT, Kind, SECTION};
use serde::{Deserialize, Serialize};

pub use layout::Layout;
pub use value::{ValueError, ValueErrorKind, parse_mac};

use crate::{Error, Image, text};

/// The most that a thread's state and parameters may take: all the memory that a DPA has.
const MAX_BLOCK_BYTES: usize = 1 << 30;
/// The most that an RPC's arguments, or its result, may take.
const MAX_CALL_BYTES: usize = 64 << 10;

/// The entry points of an image built with `device-rt`.
///
/// ```no_run
/// # fn main() -> Result<(), dpa_image::Error> {
/// let image = dpa_image::Image::read("target/dpa/hello.elf")?;
/// if let Some(manifest) = image.manifest()? {
///     for entry in manifest.handlers.iter().chain(&manifest.functions) {
///         println!("{entry}");
///     }
/// }
/// # Ok(()) }
/// ```
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Manifest {
    /// The version of `device-rt`.
    pub runtime: String,
    /// The event handlers, in order of name.
    pub handlers: Vec<EntryPoint>,
    /// The functions that the host can call, in order of name.
    pub functions: Vec<EntryPoint>,
    /// Not a stable interface.
    #[doc(hidden)]
    #[serde(skip)]
    pub control: EntryPoint,
    /// Not a stable interface.
    #[doc(hidden)]
    #[serde(skip)]
    pub bare_thread_size: usize,
    /// Not a stable interface.
    #[doc(hidden)]
    #[serde(skip)]
    pub format: usize,
}

/// A handler or an RPC. It prints as its signature.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct EntryPoint {
    /// The function's name, which is also its symbol.
    pub name: String,
    /// The bytes that a handler's thread takes in the heap, or that an RPC's arguments take.
    pub size: usize,
    /// Its parameters.
    pub parameters: Vec<Parameter>,
    /// What an RPC returns.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Layout>,
}

/// One parameter of an entry point. It prints as `name: type`.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Parameter {
    /// The name, without leading underscores.
    pub name: String,
    /// What it is: `port`, `ports`, `receive_queue`, `send_queue`, `value`, `state` and so on.
    pub kind: String,
    /// The type of a value, or of a slice's elements.
    #[serde(default, rename = "type", skip_serializing_if = "Option::is_none")]
    pub layout: Option<Layout>,
    /// The bytes that it takes in the thread's block.
    pub size: usize,
    /// Not a stable interface.
    #[doc(hidden)]
    #[serde(skip_serializing)]
    pub offset: usize,
    /// Not a stable interface.
    #[doc(hidden)]
    #[serde(default, skip_serializing)]
    pub stride: usize,
}

#[derive(Deserialize)]
struct Head {
    format: usize,
    #[serde(default)]
    kind: String,
}

impl Image {
    /// The image's manifest; `None` if it has none, as a C program does not.
    pub fn manifest(&self) -> Result<Option<Manifest>, Error> {
        let section = self
            .section(SECTION)
            .filter(|section| !section.data.is_empty());
        section
            .map(|section| Manifest::parse(section.data))
            .transpose()
    }
}

/// The section's records, without the zeros that the linker may put between them.
pub(crate) fn lines(section: &[u8]) -> impl Iterator<Item = &[u8]> {
    section
        .split(|&byte| byte == b'\n' || byte == 0)
        .filter(|line| !line.is_empty())
}

fn damaged(cause: impl fmt::Display) -> Error {
    Error::damaged(format!(
        "in its manifest, {}",
        text::printable(&cause.to_string())
    ))
}

impl Manifest {
    fn parse(section: &[u8]) -> Result<Self, Error> {
        let (mut runtime, mut handlers, mut functions) = (None, Vec::new(), Vec::new());
        let mut format = FORMAT;
        for line in lines(section) {
            let head: Head = serde_json::from_slice(line).map_err(damaged)?;
            format = head.format;
            if !(1..=FORMAT).contains(&format) {
                return Err(Error::Format {
                    found: head.format,
                    supported: FORMAT,
                });
            }
            let entry: EntryPoint = serde_json::from_slice(line).map_err(damaged)?;
            entry.validate(if head.kind == "rpc" {
                MAX_CALL_BYTES
            } else {
                MAX_BLOCK_BYTES
            })?;
            match head.kind.as_str() {
                "runtime" => runtime = Some(entry),
                "handler" => handlers.push(entry),
                "rpc" => functions.push(entry),
                other => return Err(damaged(format_args!("`{other}` is no kind of entry point"))),
            }
        }
        handlers.sort_by(|a, b| a.name.cmp(&b.name));
        functions.sort_by(|a, b| a.name.cmp(&b.name));
        let control = functions
            .iter()
            .position(|f| f.name == dpa_abi::descriptor::CONTROL_FUNCTION);
        let (Some(runtime), Some(control)) = (runtime, control) else {
            return Err(damaged("the runtime's own records are missing"));
        };
        let control = functions.remove(control);
        Ok(Self {
            runtime: runtime.name,
            handlers,
            functions,
            control,
            bare_thread_size: runtime.size,
            format,
        })
    }
}

impl EntryPoint {
    fn validate(&self, max_size: usize) -> Result<(), Error> {
        let name = &self.name;
        let words = self
            .parameters
            .iter()
            .flat_map(|p| [&p.name, &p.kind])
            .chain([name]);
        if words
            .into_iter()
            .any(|word| word.len() > 256 || text::printable(word) != **word)
        {
            return Err(damaged("a name is too long or has control characters"));
        }
        let result = self.result.as_ref().map_or(0, Layout::size);
        if self.size > max_size || result > max_size {
            return Err(damaged(format_args!(
                "`{name}` takes more than the {max_size} bytes allowed"
            )));
        }
        for parameter in &self.parameters {
            let inside = parameter
                .offset
                .checked_add(parameter.size)
                .is_some_and(|end| end <= self.size);
            let sized = !parameter.is(Kind::VALUE)
                || parameter.layout.as_ref().map(Layout::size) == Some(parameter.size);
            if !inside || !sized || parameter.stride > MAX_CALL_BYTES {
                return Err(damaged(format_args!(
                    "`{}` does not fit `{name}`",
                    parameter.name
                )));
            }
        }
        Ok(())
    }

    /// How many of its parameters are of one of `kinds`. Not a stable interface.
    #[doc(hidden)]
    pub fn count(&self, kinds: &[Kind]) -> usize {
        let is_among = |parameter: &&Parameter| kinds.iter().any(|&kind| parameter.is(kind));
        self.parameters.iter().filter(is_among).count()
    }

    /// The parameters that the host has to supply: all but state, windows, clocks, timers and the activation.
    pub fn inputs(&self) -> impl Iterator<Item = &Parameter> {
        let own = [
            Kind::STATE,
            Kind::ACTIVATION,
            Kind::WINDOW,
            Kind::CLOCK,
            Kind::TIMER,
        ];
        self.parameters
            .iter()
            .filter(move |parameter| !own.iter().any(|&kind| parameter.is(kind)))
    }
}

impl fmt::Display for EntryPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inputs: Vec<String> = self.inputs().map(Parameter::to_string).collect();
        write!(f, "{}({})", self.name, inputs.join(", "))?;
        match &self.result {
            Some(result) if result.size() > 0 => write!(f, " -> {result}"),
            _ => Ok(()),
        }
    }
}

impl Parameter {
    /// Not a stable interface.
    #[doc(hidden)]
    pub fn is(&self, kind: Kind) -> bool {
        self.kind == kind.0
    }

    /// The type as the device program spells it, with structs written out.
    pub fn type_name(&self) -> String {
        type_name(
            &self.kind,
            self.layout.as_ref().map(Layout::to_string).as_deref(),
        )
    }
}

impl fmt::Display for Parameter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.name, self.type_name())
    }
}

/// How a device program spells a parameter of this kind and layout. Not a stable interface.
#[doc(hidden)]
pub fn type_name(kind: &str, layout: Option<&str>) -> String {
    let camel = || {
        let capital = |word: &str| {
            word.chars()
                .take(1)
                .flat_map(char::to_uppercase)
                .chain(word.chars().skip(1))
                .collect::<String>()
        };
        kind.split('_').map(capital).collect::<String>()
    };
    match (kind, layout) {
        ("value", Some(layout)) => layout.to_owned(),
        ("slice" | "mixed", Some(layout)) => format!("[{layout}]"),
        ("atomics", Some(layout)) => format!("[Atomic{}]", layout.to_uppercase()),
        ("locked", Some(layout)) => format!("[SpinLock<{layout}>]"),
        ("ports", _) => "[Port]".to_owned(),
        ("rc_queue_pair", _) => "QueuePair".to_owned(),
        ("uc_queue_pair", _) => "QueuePair<Unreliable>".to_owned(),
        ("ud_queue_pair", _) => "QueuePair<Datagram>".to_owned(),
        ("rc_queue_pairs" | "uc_queue_pairs" | "ud_queue_pairs", _) => {
            format!("[{}]", type_name(&kind[..kind.len() - 1], None))
        }
        ("wakers", _) => "[Waker]".to_owned(),
        (_, Some(layout)) => format!("{}<{layout}>", camel()),
        (_, None) => camel(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Format 1, as images hold it. Every later release must go on reading these very bytes.
    const FORMAT_1: &str = concat!(
        r#"{"format":1,"kind":"runtime","name":"0.1.0","size":152,"parameters":[]}"#,
        "\n",
        r#"{"format":1,"kind":"rpc","name":"__dpa_control","size":96,"parameters":[{"name":"request","kind":"value","offset":32,"size":64,"type":"[u64; 8]"}],"result":"()"}"#,
        "\n",
        r#"{"format":1,"kind":"handler","name":"filter","size":640,"parameters":[{"name":"port","kind":"port","offset":152,"size":456},{"name":"rules","kind":"locked","offset":608,"size":16,"type":"Rule { address: [u8; 4], port: u32 }"},{"name":"seen","kind":"state","offset":624,"size":8}]}"#,
        "\n",
        r#"{"format":1,"kind":"rpc","name":"add","size":48,"parameters":[{"name":"a","kind":"value","offset":32,"size":8,"type":"u64"},{"name":"b","kind":"value","offset":40,"size":8,"type":"u64"}],"result":"u64"}"#,
        "\n",
    );

    #[test]
    fn format_1_reads_as_signatures() {
        let manifest = Manifest::parse(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(manifest.functions.len(), 1);
        assert_eq!(
            manifest.functions[0].to_string(),
            "add(a: u64, b: u64) -> u64"
        );
        assert_eq!(
            manifest.handlers[0].to_string(),
            "filter(port: Port, rules: [SpinLock<Rule { address: [u8; 4], port: u32 }>])"
        );
    }

    #[test]
    fn damage_is_named() {
        for (from, to, cause) in [
            (r#""format":1"#, r#""format":7"#, "format 7"),
            (
                r#""offset":608"#,
                r#""offset":630"#,
                "`rules` does not fit `filter`",
            ),
            (r#""size":640"#, r#""size":4000000000"#, "more than"),
            (
                r#""name":"add""#,
                r#""name":"a\u001b[2J""#,
                "control characters",
            ),
            ("[u8; 4]", "[u8; 4", "not a type"),
            ("__dpa_control", "other", "runtime's own records"),
        ] {
            let error = Manifest::parse(FORMAT_1.replace(from, to).as_bytes()).unwrap_err();
            assert!(error.to_string().contains(cause), "{error}");
        }
    }

    #[test]
    fn no_damaged_byte_panics_or_reaches_the_terminal() {
        for position in 0..FORMAT_1.len() {
            for byte in [0, 0x1b, b'9', b'"', b'[', b'{', b'\\', 0xff] {
                let mut bytes = FORMAT_1.as_bytes().to_vec();
                bytes[position] = byte;
                let shown = match Manifest::parse(&bytes) {
                    Ok(m) => m
                        .handlers
                        .iter()
                        .chain(&m.functions)
                        .map(|e| e.to_string())
                        .collect(),
                    Err(error) => error.to_string(),
                };
                assert!(!shown.contains(char::is_control), "{shown:?}");
            }
        }
    }
}
