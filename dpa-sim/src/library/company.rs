//! Which of the program's threads may still feed the card.
//!
//! Idle virtual time is skipped, so a wait with a limit would give up long before a thread that keeps
//! real time has had its turn. The answer here only ever makes such a wait last longer in real time.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::Mutex;

use flexio_sys::{COMPANY_ACTED, COMPANY_NONE, COMPANY_POSSIBLE};

use super::instance::lock;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Tid(libc::pid_t);

/// The threads that have used any simulator.
static USERS: Mutex<BTreeSet<Tid>> = Mutex::new(BTreeSet::new());

thread_local! {
    // SAFETY: the call takes nothing and cannot fail.
    static OWN: Tid = Tid(unsafe { libc::syscall(libc::SYS_gettid) } as libc::pid_t);
}

pub(crate) struct Company {
    /// The threads that were there before the card, such as a test runner's.
    elders: BTreeSet<Tid>,
    /// Those that have used it, and whether another has since each last asked.
    users: BTreeMap<Tid, bool>,
    latest: Option<Tid>,
}

impl Company {
    pub(super) fn new() -> Self {
        let mut users = lock(&USERS);
        let elders = living();
        users.retain(|user| elders.contains(user));
        Self {
            elders,
            users: BTreeMap::new(),
            latest: None,
        }
    }

    /// Notes that this thread uses the card.
    #[inline]
    pub(super) fn enter(&mut self) {
        let own = OWN.with(|own| *own);
        if self.latest.replace(own) != Some(own) {
            self.users.entry(own).or_default();
            for (&user, has_news) in &mut self.users {
                *has_news |= user != own;
            }
            lock(&USERS).insert(own);
        }
    }

    /// A thread that was started after the card may be about to use it, unless it has another.
    pub(super) fn ask(&mut self) -> c_int {
        let own = OWN.with(|own| *own);
        if self.users.insert(own, false) == Some(true) {
            return COMPANY_ACTED;
        }
        let (living, all_users) = (living(), lock(&USERS));
        let may_act = |other: &Tid| {
            self.users.contains_key(other)
                || !self.elders.contains(other) && !all_users.contains(other)
        };
        match living.iter().any(|other| *other != own && may_act(other)) {
            true => COMPANY_POSSIBLE,
            false => COMPANY_NONE,
        }
    }
}

fn living() -> BTreeSet<Tid> {
    let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten();
    let tid = |task: std::fs::DirEntry| task.file_name().to_str()?.parse().ok().map(Tid);
    tasks.flatten().filter_map(tid).collect()
}
