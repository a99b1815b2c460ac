//! How much more host memory this process can take.

use rustix::process::{Resource, getrlimit};
use rustix::thread::CapabilitySet;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

/// What one limit still allows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Limit {
    pub(super) bytes: u64,
    pub(super) name: &'static str,
    /// Whether it counts memory that is mapped and never touched.
    pub(super) counts_mappings: bool,
}

/// Every limit, the tightest first. `is_pinned` says that the memory will be locked, as a card's driver does.
pub(super) fn all(is_pinned: bool) -> Vec<Limit> {
    let Ok(mut system) = System::new() else {
        return Vec::new();
    };
    let pid = Pid::from_u32(std::process::id());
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
    let locked = left(Resource::Memlock, 0).filter(|_| is_pinned && !ignores_lock_limit);
    let limits = [
        ("`ulimit -v`", left(Resource::As, mapped), true),
        ("`ulimit -d`", left(Resource::Data, resident), true),
        ("`ulimit -l`", locked, false),
        ("the cgroup's limit", cgroup, false),
        ("the machine", machine, false),
    ];
    let mut known = Vec::from_iter(limits.into_iter().filter_map(
        |(name, bytes, counts_mappings)| {
            Some(Limit {
                bytes: bytes?,
                name,
                counts_mappings,
            })
        },
    ));
    known.sort();
    known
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

        let tightest = all(true)[0];
        assert_eq!((tightest.name, tightest.bytes), ("`ulimit -l`", bytes));
        assert!(all(false)[0].bytes > bytes);
    }
}
