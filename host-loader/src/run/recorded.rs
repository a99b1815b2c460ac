//! What the report says of a run's logs, trace and rings.

use dpa_host::logs::Counts;
use dpa_host::trace::{Info, Summary};
use serde::Serialize;

use crate::text::{count, grouped};

/// Empty if the program did not start.
#[derive(Default, Serialize)]
pub(super) struct Recorded {
    #[serde(skip_serializing_if = "Option::is_none")]
    logs: Option<Logs>,
    #[serde(skip_serializing_if = "Option::is_none")]
    trace: Option<Trace>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) trace_rings: Option<TraceRings>,
    messages_to_host: u64,
}

#[derive(Serialize)]
struct Logs {
    delivered: u64,
    dropped: u64,
}

#[derive(Serialize)]
struct Trace {
    written: u64,
    dropped: u64,
    over_limit: u64,
}

#[derive(Serialize)]
pub(super) struct TraceRings {
    count: usize,
    heap_bytes: usize,
    host_bytes: usize,
    peak_records: u64,
}

impl TraceRings {
    /// From the trace's state before the threads stopped, and after.
    pub(super) fn new((before, after): (Info, Info)) -> Self {
        Self {
            count: before.rings,
            heap_bytes: before.heap_bytes,
            host_bytes: before.host_bytes,
            peak_records: after.peak_records,
        }
    }
}

impl Recorded {
    pub(super) fn new(logs: Counts, trace: Option<Summary>, messages_to_host: u64) -> Self {
        Self {
            messages_to_host,
            trace_rings: None,
            logs: Some(Logs {
                delivered: logs.delivered,
                dropped: logs.dropped,
            }),
            trace: trace.map(|trace| Trace {
                written: trace.written,
                dropped: trace.dropped,
                over_limit: trace.over_limit,
            }),
        }
    }

    /// For the summary.
    pub(super) fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        if self.messages_to_host != 0 {
            lines.push(format!(
                "{} to the host",
                count(self.messages_to_host, "message")
            ));
        }
        if let Some(Logs {
            delivered,
            dropped: dropped @ 1..,
        }) = self.logs
        {
            let (shown, dropped) = (count(delivered, "message"), grouped(dropped));
            lines.push(format!(
                "{shown} shown, {dropped} dropped: raise --log-ring, or ask for fewer with --log"
            ));
        }
        let Some(Trace {
            written,
            dropped,
            over_limit,
        }) = self.trace
        else {
            return lines;
        };
        lines.push(match written + dropped + over_limit {
            0 => "the trace is empty: no `event!` or `span!` ran while it was on".to_owned(),
            _ => format!("{} traced", count(written, "event")),
        });
        let losses = [
            (
                dropped,
                "dropped: raise --trace-ring, or add --trace-lossless",
            ),
            (over_limit, "left out: raise --trace-limit"),
        ];
        let losses = losses.into_iter().filter(|&(lost, _)| lost > 0);
        lines.extend(losses.map(|(lost, why)| format!("  {} {why}", count(lost, "event"))));
        lines
    }
}
