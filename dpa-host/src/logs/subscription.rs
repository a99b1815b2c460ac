//! Messages that a program takes when it is ready for them.

use std::collections::VecDeque;
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use log::Level;

use super::{Logs, Message, Origin, Report};
use crate::error::require;
use crate::{Program, Result, lock};

/// How many lines wait at most, so that a program that takes none does not fill its memory.
const MAX_LINES: usize = 1 << 16;

/// A program's messages, in order. Dropping it sends them to the facade again.
#[derive(Debug)]
pub struct Subscription {
    queue: Arc<Mutex<Queue>>,
    program: Program,
}

#[derive(Debug, Default)]
struct Queue {
    entries: VecDeque<Entry>,
    /// How many lines each origin has lost since the queue filled.
    lost: Vec<(Origin, u64)>,
}

/// A [`Report`] that owns its text. It prints as one line.
#[derive(Clone, Debug)]
pub struct Entry {
    origin: Origin,
    content: Content,
}

#[derive(Clone, Debug)]
enum Content {
    Line {
        level: Level,
        stream: String,
        module: String,
        file: String,
        line: u32,
        cycles: u64,
        text: String,
    },
    Dropped(u64),
}

impl Logs {
    /// Keeps the messages to be received, as [`deliver_to`](Self::deliver_to) would pass them on. Up
    /// to 65,536 wait, and any more are reported as dropped.
    ///
    /// ```no_run
    /// # async fn show(program: &dpa_host::Program) -> dpa_host::Result<()> {
    /// let mut logs = program.logs().subscribe()?;
    /// loop {
    ///     println!("{}", logs.receive_async().await?);
    /// }
    /// # }
    /// ```
    pub fn subscribe(&self) -> Result<Subscription> {
        let subscription = Subscription {
            queue: Arc::default(),
            program: self.0.clone(),
        };
        let queue = subscription.queue.clone();
        self.deliver_to(move |report| lock(&queue).push(report))?;
        Ok(subscription)
    }
}

impl Subscription {
    /// Takes the next entry, if one has arrived.
    pub fn try_receive(&mut self) -> Result<Option<Entry>> {
        if lock(&self.queue).entries.is_empty() {
            self.program.collector().drain(false);
        }
        let entry = lock(&self.queue).pop();
        require!(
            entry.is_some() || self.is_receiver(),
            WrongState,
            "the program's messages now go to another receiver"
        );
        Ok(entry)
    }

    /// Waits for the next entry, for about `limit`. What was logged before a crash comes before it.
    pub fn receive(&mut self, limit: Duration) -> Result<Entry> {
        let program = self.program.clone();
        let outcome = program.wait_for("a log message", limit, || self.try_receive());
        outcome.or_else(|error| lock(&self.queue).pop().ok_or(error))
    }

    /// As [`receive`](Self::receive), as a future. Dropping that loses no entry.
    pub async fn receive_async(&mut self) -> Result<Entry> {
        let program = self.program.clone();
        let outcome = program.wait_for_async(|| self.try_receive()).await;
        outcome.or_else(|error| lock(&self.queue).pop().ok_or(error))
    }

    fn is_receiver(&self) -> bool {
        Arc::strong_count(&self.queue) > 1
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut delivery = lock(&self.program.collector().delivery);
        if self.is_receiver() {
            delivery.receiver = None;
        }
    }
}

impl Queue {
    fn push(&mut self, report: &Report<'_>) {
        let (origin, count) = match *report {
            Report::Message(message) if self.entries.len() < MAX_LINES => {
                self.queue_drop_counts();
                return self.entries.push_back(Entry::of(&message));
            }
            Report::Message(message) => (message.origin, 1),
            Report::Dropped { origin, count } => (origin, count),
        };
        match self.lost.iter_mut().find(|(known, _)| known == origin) {
            Some((_, lost)) => *lost = lost.saturating_add(count),
            None => self.lost.push((origin.clone(), count)),
        }
    }

    fn pop(&mut self) -> Option<Entry> {
        if self.entries.is_empty() {
            self.queue_drop_counts();
        }
        self.entries.pop_front()
    }

    fn queue_drop_counts(&mut self) {
        let entry = |(origin, count)| Entry {
            origin,
            content: Content::Dropped(count),
        };
        self.entries.extend(self.lost.drain(..).map(entry));
    }
}

impl Entry {
    fn of(message: &Message<'_>) -> Self {
        Self {
            origin: message.origin.clone(),
            content: Content::Line {
                level: message.level,
                stream: message.stream.to_owned(),
                module: message.module.to_owned(),
                file: message.file.to_owned(),
                line: message.line,
                cycles: message.cycles,
                text: message.text.to_owned(),
            },
        }
    }

    /// The line, or the count of those that are missing here.
    pub fn report(&self) -> Report<'_> {
        let origin = &self.origin;
        match self.content {
            Content::Dropped(count) => Report::Dropped { origin, count },
            Content::Line {
                level,
                ref stream,
                ref module,
                ref file,
                line,
                cycles,
                ref text,
            } => Report::Message(Message {
                origin,
                level,
                stream,
                module,
                file,
                line,
                cycles,
                text,
            }),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.content {
            Content::Line { text, .. } => write!(f, "{}: {text}", self.origin),
            Content::Dropped(count) => write!(f, "{}: messages dropped: {count}", self.origin),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_queue_counts_what_it_drops_in_its_place() {
        let origin = Origin {
            thread: Some(1),
            entry_point: "chatter".into(),
        };
        let line = |text| {
            Report::Message(Message {
                origin: &origin,
                level: Level::Info,
                stream: "",
                module: "",
                file: "",
                line: 1,
                cycles: 0,
                text,
            })
        };
        let mut queue = Queue::default();
        (0..MAX_LINES + 3).for_each(|_| queue.push(&line("early")));
        queue.pop();
        queue.push(&line("late"));
        let rest = std::iter::from_fn(|| queue.pop()).skip(MAX_LINES - 1);
        assert_eq!(
            Vec::from_iter(rest.map(|entry| entry.to_string())),
            [
                "thread 1 (chatter): messages dropped: 3",
                "thread 1 (chatter): late"
            ]
        );
    }
}
