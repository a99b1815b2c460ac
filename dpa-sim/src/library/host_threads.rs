//! Tracks whether other threads of the host program may still give the card work. This answers the
//! `company` entry of the function table.
//!
//! Idle virtual time is skipped, so a wait with a timeout would expire long before another host
//! thread, running in real time, had its chance. The answer given here can only make such a wait
//! last longer in real time.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::c_int;
use std::sync::Mutex;

use flexio_sys::{COMPANY_ACTED, COMPANY_NONE, COMPANY_POSSIBLE};

use super::instance::lock;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Tid(libc::pid_t);

/// The threads that have used any simulator.
static ALL_USERS: Mutex<BTreeSet<Tid>> = Mutex::new(BTreeSet::new());

thread_local! {
    // SAFETY: the call takes nothing and cannot fail.
    static CURRENT_TID: Tid = Tid(unsafe { libc::syscall(libc::SYS_gettid) } as libc::pid_t);
}

pub(crate) struct HostThreads {
    /// The threads that existed before this simulator, such as a test runner's.
    preexisting: BTreeSet<Tid>,
    /// The threads that have used this simulator. A thread's flag is set if another thread has used
    /// the simulator since it last called [`Self::others_status`].
    users: BTreeMap<Tid, bool>,
    last_user: Option<Tid>,
}

impl HostThreads {
    pub(super) fn new() -> Self {
        let mut users = lock(&ALL_USERS);
        let preexisting = live_threads();
        users.retain(|user| preexisting.contains(user));
        Self {
            preexisting,
            users: BTreeMap::new(),
            last_user: None,
        }
    }

    /// Notes that the calling thread uses the simulator.
    #[inline]
    pub(super) fn note_use(&mut self) {
        let own = CURRENT_TID.with(|own| *own);
        if self.last_user.replace(own) != Some(own) {
            self.users.entry(own).or_default();
            for (&user, other_has_acted) in &mut self.users {
                *other_has_acted |= user != own;
            }
            lock(&ALL_USERS).insert(own);
        }
    }

    /// Whether another thread has acted, may yet act, or cannot, as a `COMPANY_*` code. A live
    /// thread may act if it has used this simulator, or if it started after the simulator and has
    /// used no other.
    pub(super) fn others_status(&mut self) -> c_int {
        let own = CURRENT_TID.with(|own| *own);
        if self.users.insert(own, false) == Some(true) {
            return COMPANY_ACTED;
        }
        let (live_threads, all_users) = (live_threads(), lock(&ALL_USERS));
        let may_act = |other: &Tid| {
            self.users.contains_key(other)
                || !self.preexisting.contains(other) && !all_users.contains(other)
        };
        match live_threads
            .iter()
            .any(|other| *other != own && may_act(other))
        {
            true => COMPANY_POSSIBLE,
            false => COMPANY_NONE,
        }
    }
}

fn live_threads() -> BTreeSet<Tid> {
    let tasks = std::fs::read_dir("/proc/self/task").into_iter().flatten();
    let tid = |task: std::fs::DirEntry| task.file_name().to_str()?.parse().ok().map(Tid);
    tasks.flatten().filter_map(tid).collect()
}
