//! Messages, and where they go.

use std::fmt;

use dpa_image::log::{Kind, Site};
use log::Level;

use super::Counts;

/// The code that made a record.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Origin {
    /// The thread's [index](crate::Thread::index); `None` for an RPC.
    pub thread: Option<u32>,
    /// The name of the handler or function.
    pub entry_point: String,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.thread {
            Some(index) => write!(f, "thread {index} ({})", self.entry_point),
            None => write!(f, "RPC {}", self.entry_point),
        }
    }
}

/// One line that the device logged. Its text has no control characters.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Message<'a> {
    /// The thread or call that logged it.
    pub origin: &'a Origin,
    /// Which macro it used.
    pub level: Level,
    /// The stream that the call names, or else its module.
    pub stream: &'a str,
    /// The module of the call.
    pub module: &'a str,
    /// Its source file.
    pub file: &'a str,
    /// Its line there.
    pub line: u32,
    /// The cycle counter of the execution unit, when it ran.
    pub cycles: u64,
    /// The formatted text.
    pub text: &'a str,
}

/// What a [receiver](super::Logs::deliver_to) is told. Each thread's reports are in order.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Report<'a> {
    /// A line.
    Message(Message<'a>),
    /// Lines are missing here.
    #[non_exhaustive]
    Dropped {
        /// The thread or call that logged them.
        origin: &'a Origin,
        /// How many.
        count: u64,
    },
}

/// `None` for an event or a span.
pub(super) fn level_of(site: &Site) -> Option<Level> {
    match site.kind {
        Kind::Error => Some(Level::Error),
        Kind::Warn => Some(Level::Warn),
        Kind::Info => Some(Level::Info),
        Kind::Debug => Some(Level::Debug),
        Kind::Trace => Some(Level::Trace),
        Kind::Event | Kind::Span => None,
    }
}

type Receiver = Box<dyn FnMut(&Report<'_>) + Send>;

#[derive(Default)]
pub(super) struct Delivery {
    pub(super) receiver: Option<Receiver>,
    pub(super) counts: Counts,
}

impl Delivery {
    pub(super) fn report(&mut self, report: Report<'_>) {
        match report {
            Report::Message(_) => self.counts.delivered += 1,
            Report::Dropped { count, .. } => {
                self.counts.dropped = self.counts.dropped.saturating_add(count);
            }
        }
        match (&mut self.receiver, report) {
            (Some(receiver), _) => receiver(&report),
            (None, Report::Dropped { origin, count }) => {
                log::warn!("{origin}: its log ring was full; messages dropped: {count}");
            }
            (None, Report::Message(message)) => log::logger().log(
                &log::Record::builder()
                    .level(message.level)
                    .target(message.stream)
                    .module_path(Some(message.module))
                    .file(Some(message.file))
                    .line(Some(message.line))
                    .args(format_args!("{}: {}", message.origin, message.text))
                    .build(),
            ),
        }
    }
}
