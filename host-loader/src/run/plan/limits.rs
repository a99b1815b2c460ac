//! How much more host memory this process can take.

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// What one limit still allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limit {
    pub(super) bytes: u64,
    pub(super) name: &'static str,
}

/// The tightest limit. `is_pinned` says that the memory will be locked, as a card's driver does.
pub(super) fn tightest(is_pinned: bool) -> Option<Limit> {
    let (mut system, pid) = (System::new().ok()?, Pid::from_u32(std::process::id()));
    let memory = ProcessRefreshKind::nothing().without_tasks().with_memory();
    system.refresh_memory();
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), false, memory);
    let process = system.process(pid);
    let (mapped, resident) = process.map_or((0, 0), |it| (it.virtual_memory(), it.memory()));

    let left = |resource, used| Some(getrlimit(resource).current?.saturating_sub(used));
    let ignores_lock_limit = rustix::thread::capabilities(None)
        .is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
    // The cgroup's page cache can be reclaimed, so only its anonymous memory counts as used.
    let cgroup = (process.and_then(|it| it.cgroup_limits()))
        .filter(|cgroup| cgroup.total_memory < system.total_memory())
        .map(|cgroup| cgroup.total_memory.saturating_sub(cgroup.rss));
    // Without /proc the total is 0, and nothing is known.
    let machine = (system.total_memory() != 0).then(|| system.available_memory());
    let limits = [
        ("`ulimit -v`", left(Resource::As, mapped)),
        ("`ulimit -d`", left(Resource::Data, resident)),
        (
            "`ulimit -l`",
            left(Resource::Memlock, 0).filter(|_| is_pinned && !ignores_lock_limit),
        ),
        ("the cgroup's limit", cgroup),
        ("the machine", machine),
    ];
    let known = limits.into_iter().filter_map(|(name, bytes)| {
        Some(Limit {
            bytes: bytes?,
            name,
        })
    });
    known.min()
}

#[cfg(test)]
mod tests {
    use rustix::process::setrlimit;
    use rustix::thread::{capabilities, set_capabilities};

    use super::*;

    #[test]
    fn the_limit_on_locked_memory_counts_only_for_pinned_memory() {
        let mut locked = getrlimit(Resource::Memlock);
        let bytes = locked.current.unwrap_or(u64::MAX).min(8 << 20);
        locked.current = Some(bytes);
        setrlimit(Resource::Memlock, locked).unwrap();
        // Capabilities belong to a thread, so no other test loses this one.
        let mut sets = capabilities(None).unwrap();
        sets.effective.remove(CapabilitySet::IPC_LOCK);
        set_capabilities(None, sets).unwrap();

        let name = "`ulimit -l`";
        assert_eq!(tightest(true), Some(Limit { bytes, name }));
        assert!(tightest(false).unwrap().bytes > bytes);
    }
}
