//! A server for gdb.
//!
//! It stops the card by blocking: the hooks here serve gdb until it resumes, so no virtual time
//! passes. They never change the order in which threads run, so a seed runs as it does without gdb.

mod arch;
mod image;
mod link;
mod session;
mod target;

use std::io;
use std::net::SocketAddr;

use crate::ids::{ProcessId, ThreadId};
use crate::report::Site;
use crate::rtos::Kernel;
use link::Listener;
use session::Session;

#[derive(Default)]
pub(crate) struct Debugger(Option<Stage>);

enum Stage {
    /// No thread has run yet.
    Listening(Listener),
    Attached(Box<Session>),
}

/// gdb has asked for this process to be ended.
pub(crate) struct Killed(pub(crate) ProcessId);

/// The state of a session once gdb has let the card run again.
enum Outcome {
    Resumed,
    /// gdb has left, and the process goes on without it.
    Detached,
    Killed,
}

impl Debugger {
    pub(crate) fn listen(
        &mut self,
        port: u16,
        is_cancelled: Box<dyn Fn() -> bool + Send>,
    ) -> io::Result<SocketAddr> {
        if self.is_wanted() {
            let message = "the simulator already serves gdb";
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, message));
        }
        let listener = Listener::bind(port, is_cancelled)?;
        let address = listener.address()?;
        self.0 = Some(Stage::Listening(listener));
        Ok(address)
    }

    #[inline]
    pub(crate) fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    /// Called before a thread runs for `budget` instructions. It stops for a breakpoint, and lowers
    /// `budget` for a single step.
    pub(crate) fn admit(
        &mut self,
        card: &mut Kernel<'_>,
        id: ThreadId,
        budget: &mut u64,
    ) -> Option<Killed> {
        self.attach(card, id)
            .or_else(|| self.catch_up(card))
            .or_else(|| self.in_session(card, |session, card| session.admit(card, id, budget)))
    }

    /// Called after a thread has run. It stops for a finished single step, for a new finding, or
    /// for Ctrl-C in gdb.
    pub(crate) fn catch_up(&mut self, card: &mut Kernel<'_>) -> Option<Killed> {
        self.in_session(card, Session::catch_up)
    }

    /// Stops in gdb for a process that is dying, before its threads are torn down.
    pub(crate) fn show_death(
        &mut self,
        card: &mut Kernel<'_>,
        process: ProcessId,
        cause: &str,
        culprit: Option<Site>,
    ) -> Option<Killed> {
        self.in_session(card, |session, card| match session.process() == process {
            true => session.show_death(card, cause, culprit),
            false => Outcome::Resumed,
        })
    }

    /// Tells gdb that the process that it debugs is about to be destroyed.
    pub(crate) fn show_exit(
        &mut self,
        card: &mut Kernel<'_>,
        process: ProcessId,
    ) -> Option<Killed> {
        self.in_session(card, |session, card| match session.process() == process {
            true => session.exit(card),
            false => Outcome::Resumed,
        })
    }

    /// Waits for gdb, if none has come yet, and shows it the process of the thread about to run.
    fn attach(&mut self, card: &mut Kernel<'_>, first: ThreadId) -> Option<Killed> {
        let Some(Stage::Listening(listener)) =
            self.0.take_if(|stage| matches!(stage, Stage::Listening(_)))
        else {
            return None;
        };
        self.0 = Some(Stage::Attached(Box::new(Session::new(
            listener.accept()?,
            card,
            first,
        ))));
        self.in_session(card, Session::begin)
    }

    #[cold]
    fn in_session(
        &mut self,
        card: &mut Kernel<'_>,
        action: impl FnOnce(&mut Session, &mut Kernel<'_>) -> Outcome,
    ) -> Option<Killed> {
        let Some(Stage::Attached(session)) = &mut self.0 else {
            return None;
        };
        let (outcome, process) = (action(session, card), session.process());
        if !matches!(outcome, Outcome::Resumed) {
            session.remove_breakpoints(card);
            self.0 = None;
        }
        matches!(outcome, Outcome::Killed).then_some(Killed(process))
    }
}
