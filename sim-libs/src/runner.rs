//! The thread that keeps the card running between the program's calls.

use std::sync::mpsc::{Receiver, TryRecvError};
use std::thread;
use std::time::{Duration, Instant};

use dpa_sim::{Progress, Simulator};

use crate::card::{self, Card};
use crate::process;
use crate::settings::Pacing;
use crate::wire::Arrival;

/// The virtual time that the card runs for each hold of the lock: 20,000 instructions.
const QUANTUM: Duration = Duration::from_millis(1);
/// How often an idle card polls the feed.
const IDLE_POLL_INTERVAL: Duration = Duration::from_millis(1);
/// How long the program has to post a buffer that the wire waits for.
const BUFFER_TIMEOUT: Duration = Duration::from_secs(2);

/// With this many bytes of output unread, the feed pauses. The card runs on, so that the program can stop it.
const FEED_BACKLOG: usize = 16 << 20;
/// With this many, as from a handler that only sends, the card pauses too.
const MAX_BACKLOG: usize = 64 << 20;

pub(crate) struct Runner {
    /// `Some` until the feed has ended and its frames have been dealt with.
    arrivals: Option<Receiver<Arrival>>,
    /// A frame that the wire had no room for.
    pending: Option<Arrival>,
    pacing: Pacing,
    last_turn: Instant,
    stalled_since: Option<Instant>,
    has_reported_end: bool,
    end_signal: Option<libc::c_int>,
}

impl Runner {
    pub(crate) fn new(
        arrivals: Option<Receiver<Arrival>>,
        pacing: Pacing,
        end_signal: Option<libc::c_int>,
    ) -> Self {
        Self {
            arrivals,
            pending: None,
            pacing,
            last_turn: Instant::now(),
            stalled_since: None,
            has_reported_end: false,
            end_signal,
        }
    }

    pub(crate) fn run(mut self) {
        while let Some(is_busy) = card::with_card(|card| self.turn(card)) {
            if !is_busy {
                thread::park_timeout(IDLE_POLL_INTERVAL);
            }
        }
    }

    /// Returns whether there is more to do at once.
    fn turn(&mut self, card: &mut Card) -> bool {
        let backlog = card.sink.backlog();
        if backlog > MAX_BACKLOG {
            card.publish();
            self.last_turn = Instant::now();
            return false;
        }
        let is_feeding = card.start.has_started() && backlog <= FEED_BACKLOG;
        let has_ended = is_feeding && self.feed(&card.simulator);
        let simulator = &card.simulator;
        let has_work = || simulator.rests_for().is_some_and(|rest| rest.is_zero());
        // Idle time is skipped for a recorded feed. Otherwise virtual time follows real time.
        let skips_idle_time = self.pacing != Pacing::Live
            && self.arrivals.is_some()
            && is_feeding
            && !self.has_reported_end;
        let (before, waited) = (simulator.now(), self.last_turn.elapsed());
        let progress = if skips_idle_time || has_work() {
            simulator.step(QUANTUM)
        } else {
            simulator.run(waited)
        };
        self.last_turn = Instant::now();

        if progress != Progress::Stalled {
            self.stalled_since = None;
        } else if self
            .stalled_since
            .get_or_insert_with(Instant::now)
            .elapsed()
            > BUFFER_TIMEOUT
        {
            simulator.report_stalls();
        }
        let is_over = has_ended && matches!(progress, Progress::Idle | Progress::Drained);
        if is_over && !std::mem::replace(&mut self.has_reported_end, true) {
            simulator.report_stalls();
        }
        let is_busy = (skips_idle_time || has_work()) && simulator.now() != before;
        card.publish();
        // The end signal waits for a slow reader, which would get only a short wait at exit.
        let is_feed_done = is_over && card.sink.backlog() == 0 || progress == Progress::Died;
        if is_feed_done && self.arrivals.is_some() || card.sink.has_failed {
            self.end();
        }
        is_busy
    }

    /// Fills the wire. Returns whether the feed has ended.
    fn feed(&mut self, simulator: &Simulator) -> bool {
        let Some(arrivals) = &self.arrivals else {
            return false;
        };
        let offer = if self.pacing == Pacing::Replay {
            Simulator::replay
        } else {
            Simulator::offer
        };
        loop {
            let (bytes, time) = match self.pending.take().map_or_else(|| arrivals.try_recv(), Ok) {
                Ok(arrival) => arrival,
                Err(error) => return error == TryRecvError::Disconnected,
            };
            if offer(simulator, 0, &bytes, time).is_err() {
                self.pending = Some((bytes, time));
                return false;
            }
        }
    }

    fn end(&mut self) {
        self.arrivals = None;
        if let Some(signal) = self.end_signal.take() {
            process::raise(signal);
        }
    }
}
