//! The messages of a device program's `info!` and the other logging macros.
//!
//! They go to the [`log`] facade as they arrive, which is while the host [waits](Program::wait),
//! calls or stops a thread. The stream is the target, and the text starts with the thread. Unless
//! a level is set here, a logging call is enabled if the logger accepts its level when the program
//! first runs anything.
//!
//! ```no_run
//! use dpa_host::logs::LevelFilter;
//!
//! # fn quiet(program: &dpa_host::Program) -> dpa_host::Result<()> {
//! program.logs().set_level(LevelFilter::Warn)?;
//! program.logs().set_stream_level("rx", LevelFilter::Debug)?;
//! # Ok(()) }
//! ```

mod collector;
mod message;
mod ring;
mod subscription;
mod switches;

use std::collections::BTreeSet;

use dpa_abi::log::Channel;
pub use log::{Level, LevelFilter};

pub(crate) use collector::{Collector, ThreadRings};
pub use message::{Message, Origin, Report};
pub use subscription::{Entry, Subscription};

use crate::{Error, Program, Result, lock};

/// A program's log settings and counts.
#[derive(Clone, Debug)]
pub struct Logs(Program);

/// What became of the messages. Once every thread has stopped, these add up to all that were logged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Counts {
    /// Messages that were passed on.
    pub delivered: u64,
    /// Messages that were overwritten because a ring was full.
    pub dropped: u64,
}

impl Program {
    /// The levels, destination and counts of the program's messages.
    pub fn logs(&self) -> Logs {
        Logs(self.clone())
    }
}

impl Logs {
    /// The streams that the image has messages in, in order of name.
    pub fn streams(&self) -> Vec<&str> {
        let sites = self.0.collector().sites_of(Channel::Log);
        let names: BTreeSet<&str> = sites.map(|site| site.stream.as_str()).collect();
        names.into_iter().collect()
    }

    /// Sets the level of every stream that has none of its own. Running threads follow at once.
    pub fn set_level(&self, level: LevelFilter) -> Result<()> {
        self.0.switch(|settings| settings.level = Some(level))
    }

    /// Sets the level of `stream` and of those within it, as `rx::tcp` is within `rx`.
    pub fn set_stream_level(&self, stream: &str, level: LevelFilter) -> Result<()> {
        let streams = self.streams();
        if !streams.iter().any(|name| switches::is_within(name, stream)) {
            return Err(Error::unknown("log stream", stream, streams));
        }
        self.0.switch(|settings| {
            settings.streams.insert(stream.to_owned(), level);
        })
    }

    /// Gives the messages to `receiver` instead of the facade, at level `Info` unless one is set.
    ///
    /// It runs inside this library's calls, so it must not use or own the program or its parts.
    pub fn deliver_to(&self, receiver: impl FnMut(&Report<'_>) + Send + 'static) -> Result<()> {
        lock(&self.0.collector().delivery).receiver = Some(Box::new(receiver));
        self.0.switch(|settings| {
            settings.level.get_or_insert(LevelFilter::Info);
        })
    }

    /// Sets how many messages one activation or call can log without loss: a power of two, by
    /// default 256. Each costs a thread 64 bytes of heap and 256 of host memory.
    ///
    /// It applies to threads that are made later, and for calls if nothing has run yet.
    pub fn set_ring(&self, messages: usize) -> Result<()> {
        self.0.collector().set_depth(Channel::Log, messages)
    }

    /// How many messages have been delivered and dropped.
    pub fn counts(&self) -> Counts {
        lock(&self.0.collector().delivery).counts
    }
}
