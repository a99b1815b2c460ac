//! The Trace Event Format: one track for each thread, and one for the RPCs.

use std::collections::HashMap;
use std::io::{self, BufWriter, Write};

use dpa_abi::log::{MAX_VALUES, Record};
use dpa_abi::rtos::CYCLES_PER_SECOND;
use dpa_image::log::{Kind, Site, Value};
use serde_json::{Value as Json, json};

use super::{Info, Summary};
use crate::error::require;
use crate::logs::Origin;
use crate::{Error, Result};

const HEAD: &str = concat!(
    r#"{"displayTimeUnit":"ns","traceEvents":["#,
    "\n",
    r#"{"ph":"M","pid":1,"name":"process_name","args":{"name":"DPA"}}"#
);
const TAIL: &str = "\n]}\n";
/// Many readers of JSON round integers beyond this.
const MAX_EXACT: u64 = 1 << 53;

pub(crate) struct Writer {
    output: BufWriter<Box<dyn Write + Send>>,
    /// The file's size, with its tail.
    bytes: u64,
    max_bytes: u64,
    /// Set once an event has not fitted, so that the file has no holes.
    is_full: bool,
    peak_records: u64,
    /// The tracks that have been named, and how many records each has lost since its latest.
    tracks: HashMap<u64, u64>,
    summary: Summary,
    /// The first failure to write. It is kept for `flush` and `finish`, since `record` cannot return it.
    outcome: io::Result<()>,
}

impl Writer {
    pub(super) fn new(output: Box<dyn Write + Send>, max_bytes: u64) -> Result<Self> {
        let least = (HEAD.len() + TAIL.len()) as u64;
        require!(
            max_bytes >= least,
            "even an empty trace takes {least} bytes, not {max_bytes}"
        );
        let mut output = BufWriter::new(output);
        Ok(Self {
            outcome: output.write_all(HEAD.as_bytes()),
            output,
            bytes: least,
            max_bytes,
            is_full: false,
            peak_records: 0,
            tracks: HashMap::new(),
            summary: Summary::default(),
        })
    }

    pub(crate) fn record(
        &mut self,
        origin: &Origin,
        site: &Site,
        record: &Record,
        values: &[Value<'_>; MAX_VALUES],
    ) {
        let end = nanoseconds(record.cycles);
        let track = self.track(origin);
        if let Some(count @ 1..) = self.tracks.insert(track, 0) {
            let mark = format!(
                r#"{},"name":"dropped","args":{{"records":{count}}}"#,
                instant(end)
            );
            self.put(track, &mark);
        }
        let timing = if site.kind == Kind::Span {
            let start = nanoseconds(record.values[MAX_VALUES - 1]).min(end);
            format!(
                r#""ph":"X","ts":{},"dur":{}"#,
                micros(start),
                micros(end - start)
            )
        } else {
            instant(end)
        };
        let fields = site.fields.iter().zip(values);
        let mut args: Json = fields
            .map(|(name, value)| (name, to_json(*value)))
            .collect();
        // No field can have a name with a space.
        args["source line"] = format!("{}:{}", site.file, site.line).into();
        let (name, stream) = (json!(site.text(values)), json!(site.stream));
        match self.put(
            track,
            &format!(r#"{timing},"name":{name},"cat":{stream},"args":{args}"#),
        ) {
            true => self.summary.written += 1,
            false => self.summary.over_limit += 1,
        }
    }

    /// A gap has no time of its own, so it is marked at the record that follows it.
    pub(crate) fn gap(&mut self, origin: &Origin, count: u64) {
        self.summary.dropped = self.summary.dropped.saturating_add(count);
        let track = self.track(origin);
        self.tracks
            .entry(track)
            .and_modify(|lost| *lost = lost.saturating_add(count));
    }

    /// Notes that `count` records were found waiting in one ring.
    pub(crate) fn found_waiting(&mut self, count: u64) {
        self.peak_records = self.peak_records.max(count);
    }

    /// The fields of [`Info`] that the writer knows. The caller adds the rings' sizes.
    pub(super) fn info(&self) -> Info {
        Info {
            peak_records: self.peak_records,
            file_bytes: self.bytes,
            max_bytes: self.max_bytes,
            records: self.summary,
            ..Info::default()
        }
    }

    pub(super) fn flush(&mut self) -> Result<()> {
        if self.outcome.is_ok() {
            self.outcome = self.output.flush();
        }
        // `finish` returns the original.
        let copy = |cause: &io::Error| io::Error::new(cause.kind(), cause.to_string());
        self.outcome
            .as_ref()
            .copied()
            .map_err(copy)
            .map_err(write_failed)
    }

    pub(super) fn finish(mut self) -> Result<Summary> {
        let written = self.outcome.and_then(|()| {
            self.output.write_all(TAIL.as_bytes())?;
            self.output.flush()
        });
        written.map_err(write_failed)?;
        Ok(self.summary)
    }

    fn track(&mut self, origin: &Origin) -> u64 {
        // Viewers reserve thread id 0 for the idle task.
        let track = origin.thread.map_or(1, |index| u64::from(index) + 2);
        if !self.tracks.contains_key(&track) {
            let name = json!(origin.thread.map_or("RPCs".into(), |_| origin.to_string()));
            self.put(
                track,
                &format!(r#""ph":"M","name":"thread_name","args":{{"name":{name}}}"#),
            );
        }
        self.tracks.entry(track).or_default();
        track
    }

    /// Returns whether there was room.
    fn put(&mut self, track: u64, members: &str) -> bool {
        let event = format!(",\n{{\"pid\":1,\"tid\":{track},{members}}}");
        self.is_full |= event.len() as u64 > self.max_bytes - self.bytes;
        if !self.is_full && self.outcome.is_ok() {
            self.bytes += event.len() as u64;
            self.outcome = self.output.write_all(event.as_bytes());
        }
        !self.is_full
    }
}

fn write_failed(cause: io::Error) -> Error {
    let function = "writing the trace";
    Error::System { function, cause }
}

fn nanoseconds(cycles: u64) -> u64 {
    (u128::from(cycles) * 1_000_000_000 / u128::from(CYCLES_PER_SECOND)) as u64
}

fn micros(nanoseconds: u64) -> String {
    format!("{}.{:03}", nanoseconds / 1000, nanoseconds % 1000)
}

fn instant(nanoseconds: u64) -> String {
    format!(r#""ph":"i","s":"t","ts":{}"#, micros(nanoseconds))
}

fn to_json(value: Value<'_>) -> Json {
    match value {
        Value::Unsigned(number) if number <= MAX_EXACT => number.into(),
        Value::Signed(number, _) if number.unsigned_abs() <= MAX_EXACT => number.into(),
        Value::Bool(flag) => flag.into(),
        other => other.to_string().into(),
    }
}
