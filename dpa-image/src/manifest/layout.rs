//! The types in a manifest, parsed from their text.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Deeper types are refused, so that a crafted image cannot overflow the stack.
const MAX_DEPTH: usize = 32;

/// The layout of a value that passes between host and device. It prints much as Rust spells it.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct Layout {
    pub(super) form: Form,
    size: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Form {
    Unit,
    Integer { signed: bool },
    Atomic,
    Array(Box<Layout>, usize),
    Struct(String, Vec<(String, Layout)>),
}

impl Layout {
    /// The size in bytes.
    pub fn size(&self) -> usize {
        self.size
    }

    fn parse(text: &mut &str, depth: usize) -> Option<Self> {
        let depth = depth.checked_sub(1)?;
        if eat(text, "()") {
            return Some(Self {
                form: Form::Unit,
                size: 0,
            });
        }
        if eat(text, "[") {
            let element = Self::parse(text, depth)?;
            eat(text, "; ").then_some(())?;
            let len: usize = word(text)?.parse().ok()?;
            eat(text, "]").then_some(())?;
            let size = element.size.checked_mul(len)?;
            return Some(Self {
                form: Form::Array(Box::new(element), len),
                size,
            });
        }
        let name = word(text)?;
        if !eat(text, " {") {
            if let "AtomicU32" | "AtomicU64" = name {
                return Some(Self {
                    form: Form::Atomic,
                    size: if name == "AtomicU32" { 4 } else { 8 },
                });
            }
            let size = match name.strip_prefix(['u', 'i'])? {
                "8" => 1,
                "16" => 2,
                "32" => 4,
                "64" => 8,
                _ => return None,
            };
            return Some(Self {
                form: Form::Integer {
                    signed: name.starts_with('i'),
                },
                size,
            });
        }
        let (mut fields, mut size) = (Vec::new(), 0usize);
        while !eat(text, " }") {
            eat(text, if fields.is_empty() { " " } else { ", " }).then_some(())?;
            let field = word(text)?.to_owned();
            eat(text, ": ").then_some(())?;
            let layout = Self::parse(text, depth)?;
            size = size.checked_add(layout.size)?;
            fields.push((field, layout));
        }
        Some(Self {
            form: Form::Struct(name.to_owned(), fields),
            size,
        })
    }
}

fn eat(text: &mut &str, prefix: &str) -> bool {
    text.strip_prefix(prefix).map(|rest| *text = rest).is_some()
}

fn word<'a>(text: &mut &'a str) -> Option<&'a str> {
    let end = text
        .find(|c: char| !c.is_alphanumeric() && c != '_')
        .unwrap_or(text.len());
    let (word, rest) = text.split_at(end);
    *text = rest;
    (!word.is_empty()).then_some(word)
}

impl TryFrom<String> for Layout {
    type Error = String;

    fn try_from(spelling: String) -> Result<Self, String> {
        let mut rest = spelling.as_str();
        let layout = Self::parse(&mut rest, MAX_DEPTH).filter(|_| rest.is_empty());
        layout.ok_or_else(|| format!("`{spelling:.80}` is not a type"))
    }
}

impl From<Layout> for String {
    fn from(layout: Layout) -> Self {
        layout.to_string()
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.form {
            Form::Unit => f.write_str("()"),
            Form::Integer { signed } => {
                write!(f, "{}{}", if *signed { 'i' } else { 'u' }, self.size * 8)
            }
            Form::Atomic => write!(f, "AtomicU{}", self.size * 8),
            Form::Array(element, len) => write!(f, "[{element}; {len}]"),
            Form::Struct(name, fields) => {
                write!(f, "{name} {{")?;
                for (position, (field, layout)) in fields.iter().enumerate() {
                    write!(
                        f,
                        "{} {field}: {layout}",
                        if position == 0 { "" } else { "," }
                    )?;
                }
                f.write_str(" }")
            }
        }
    }
}
