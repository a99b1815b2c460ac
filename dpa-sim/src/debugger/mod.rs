//! A server for gdb.
//!
//! It stops the card by not returning: the hooks here talk to gdb until it says to go on, so no
//! virtual time passes. They never change whose turn it is, so a seed runs as it does without gdb.

mod arch;
mod image;
mod link;
mod session;
mod target;

use std::io;
use std::net::SocketAddr;

use crate::machine::Machine;
use crate::report::Site;
use crate::rtos::{ProcessId, ThreadId};
use link::Listener;
use session::Session;

/// The status of a process that gdb's `kill` ended. It is in the range of the RTOS.
const STATUS_KILLED: u8 = 9;

pub(crate) enum Debugger {
    /// No thread has run yet.
    Listening(Listener),
    Attached(Box<Session>),
}

/// What became of a session.
enum Verdict {
    Resumed,
    /// gdb has left, and the process goes on without it.
    Detached,
    Killed,
}

impl Machine {
    pub(crate) fn listen_for_gdb(
        &mut self,
        port: u16,
        is_cancelled: Box<dyn Fn() -> bool + Send>,
    ) -> io::Result<SocketAddr> {
        if self.debugger.is_some() {
            return Err(io::Error::other("the simulator already serves gdb"));
        }
        let listener = Listener::bind(port, is_cancelled)?;
        let address = listener.address()?;
        self.debugger = Some(Debugger::Listening(listener));
        Ok(address)
    }

    /// Comes before a thread runs for `budget` instructions. Returns how many it may run.
    #[inline]
    pub(crate) fn debug_thread(&mut self, id: ThreadId, budget: u64) -> u64 {
        if self.debugger.is_none() {
            return budget;
        }
        self.attach(id);
        self.debug_between_turns();
        let mut allowed = budget;
        self.in_session(|session, machine| session.admit(machine, id, &mut allowed));
        if self.threads[id].is_running() {
            allowed
        } else {
            0
        }
    }

    /// Stops for a step that is done, for a new finding, or for Ctrl-C in gdb.
    #[inline]
    pub(crate) fn debug_between_turns(&mut self) {
        if self.debugger.is_some() {
            self.in_session(Session::catch_up);
        }
    }

    /// Shows a process that is dying, while its threads are as they were.
    pub(crate) fn debug_death(&mut self, process: ProcessId, cause: &str, culprit: Option<Site>) {
        self.in_session(|session, machine| {
            if session.process() != process {
                return Verdict::Resumed;
            }
            session.show_death(machine, cause, culprit)
        });
    }

    /// Tells gdb that the process it watches is about to go.
    pub(crate) fn debug_exit(&mut self, process: ProcessId) {
        self.in_session(|session, machine| {
            if session.process() != process {
                return Verdict::Resumed;
            }
            session.exit(machine)
        });
    }

    /// Waits for gdb, if none has come yet, and shows it the process of the thread about to run.
    #[cold]
    fn attach(&mut self, first: ThreadId) {
        let is_listening = |debugger: &mut _| matches!(debugger, Debugger::Listening(_));
        if let Some(Debugger::Listening(listener)) = self.debugger.take_if(is_listening) {
            let session = listener
                .accept()
                .map(|link| Session::new(link, self, first));
            self.debugger = session.map(|session| Debugger::Attached(Box::new(session)));
            self.in_session(Session::begin);
        }
    }

    #[cold]
    fn in_session(&mut self, action: impl FnOnce(&mut Session, &mut Self) -> Verdict) {
        let is_attached = |debugger: &mut _| matches!(debugger, Debugger::Attached(_));
        let Some(Debugger::Attached(mut session)) = self.debugger.take_if(is_attached) else {
            return;
        };
        let process = session.process();
        match action(&mut session, self) {
            Verdict::Resumed => self.debugger = Some(Debugger::Attached(session)),
            Verdict::Detached => session.remove_breakpoints(self),
            Verdict::Killed => {
                session.remove_breakpoints(self);
                self.kill(process, STATUS_KILLED, "gdb killed it".to_owned(), None);
            }
        }
    }
}
