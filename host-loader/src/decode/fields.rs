//! A decoded entry, described once and printed either for people or as JSON.

use std::fmt::{self, Display};

use serde_json::{Map, Value};

use crate::terminal::{BOLD, DIM};
use crate::text::hex;

#[derive(Default)]
pub(super) struct Fields {
    /// The entry in one sentence.
    pub(super) headline: String,
    /// Doubts about the dump or about how it was read.
    pub(super) notes: Vec<String>,
    rows: Vec<Row>,
}

pub(super) struct Row {
    key: &'static str,
    value: Value,
    /// How people see the value; no lines for one that only scripts want.
    lines: Vec<String>,
    meaning: String,
}

impl Fields {
    pub(super) fn number(&mut self, key: &'static str, number: impl Into<u64>) -> &mut Row {
        let number = number.into();
        self.add(key, number.into(), vec![number.to_string()])
    }

    /// A number that people know in hex.
    pub(super) fn code(&mut self, key: &'static str, number: impl Into<u64>) -> &mut Row {
        let number = number.into();
        self.add(key, number.into(), vec![format!("{number:#x}")])
    }

    pub(super) fn bytes(&mut self, key: &'static str, bytes: &[u8]) -> &mut Row {
        self.add(key, hex(bytes).into(), bytes.chunks(16).map(hex).collect())
    }

    pub(super) fn hidden(&mut self, key: &'static str, value: impl Into<Value>) {
        self.add(key, value.into(), Vec::new());
    }

    /// Several parts of one kind, each with fields of its own.
    pub(super) fn list(&mut self, key: &'static str, parts: &[Self]) {
        let line = |part: &Self| {
            let rows = part.rows.iter().filter(|row| !row.lines.is_empty());
            rows.map(|row| format!("{} {}", row.key, row.lines.concat()))
                .collect::<Vec<_>>()
                .join(", ")
        };
        self.add(
            key,
            parts.iter().map(Self::to_json).collect(),
            parts.iter().map(line).collect(),
        );
    }

    fn add(&mut self, key: &'static str, value: Value, lines: Vec<String>) -> &mut Row {
        self.rows.push_mut(Row {
            key,
            value,
            lines,
            meaning: String::new(),
        })
    }

    pub(super) fn to_json(&self) -> Value {
        let summary = (!self.headline.is_empty())
            .then(|| ("summary".to_owned(), self.headline.as_str().into()));
        let rows = self
            .rows
            .iter()
            .map(|row| (row.key.to_owned(), row.value.clone()));
        Value::Object(summary.into_iter().chain(rows).collect::<Map<_, _>>())
    }
}

impl Row {
    pub(super) fn means(&mut self, meaning: impl Display) {
        self.meaning = meaning.to_string();
    }
}

impl Display for Fields {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{BOLD}{}{BOLD:#}", self.headline)?;
        for Row {
            key,
            lines,
            meaning,
            ..
        } in &self.rows
        {
            for (index, line) in lines.iter().enumerate() {
                match (index, meaning.is_empty()) {
                    (0, false) => write!(f, "\n  {key:<18}{line:<12}  {DIM}{meaning}{DIM:#}")?,
                    (0, true) => write!(f, "\n  {key:<18}{line}")?,
                    _ => write!(f, "\n  {:<18}{line}", "")?,
                }
            }
        }
        Ok(())
    }
}
