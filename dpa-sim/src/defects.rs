//! Cards that differ from what `docs/hardware.md` assumes, to show that a self-test would notice.
//!
//! A defect only ever takes something away. With none chosen, nothing here changes a run.

use crate::config::Config;

macro_rules! defects {
    ($($(#[$doc:meta])* $variant:ident $name:literal)*) => {
        /// One way in which a card differs. Not a stable interface.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Defect {
            $($(#[$doc])* $variant,)*
        }

        impl Defect {
            /// Every defect, with its name.
            pub const ALL: &[(&str, Self)] = &[$(($name, Self::$variant),)*];
        }
    };
}

defects! {
    /// The firmware takes no image, and gives the syndrome of a missing signature.
    Authentication "authentication"
    /// The function has no execution units.
    NoPartition "no-partition"
    /// A copy from the heap loses its last byte.
    ShortCopy "short-copy"
    /// The request of a call has one more word before its arguments.
    LongerRequest "longer-request"
    /// The loader does not clear `.bss`.
    DirtyBss "dirty-bss"
    /// The cores lack `cpop`.
    NoCpop "no-cpop"
    /// A stack has 4 KiB.
    SmallStack "small-stack"
    /// `rdtime` counts cycles.
    FastTimer "fast-timer"
    /// The outbox and the windows are not where FlexIO 26.04 has them. The context says where.
    MovedOutbox "moved-outbox"
    /// A load through a window gives zeros.
    NoWindowLoads "no-window-loads"
    /// A window holds four dirty lines, and loses stores to any more.
    SmallWindowCache "small-window-cache"
    /// The cores lack `amoand`.
    NoAmoAnd "no-amoand"
    /// A CQ cannot be armed again.
    OneEvent "one-event"
    /// Retriggering only reschedules.
    NoRetrigger "no-retrigger"
    /// `fence i,i` leaves a window's cache alone.
    NoInvalidation "no-invalidation"
    /// The 64-bit atomics of all but the first two execution units never reach memory.
    Incoherent "incoherent"
    /// The host does not get the status that a program ends with.
    LostStatus "lost-status"
    /// Send completions have no timestamp.
    NoTimestamps "no-timestamps"
    /// Moderation holds an event back for a tenth of a second too long.
    SlowModeration "slow-moderation"
    /// The FDB takes no rules, although frames need them.
    NoSwitchRules "no-switch-rules"
    /// A frame that is received into host memory arrives as zeros.
    NoHostFrames "no-host-frames"
    /// Nothing that is sent comes back.
    NoLoopback "no-loopback"
    /// A byte count includes the FCS.
    CountsFcs "counts-fcs"
    /// A compressed CQE array holds its mini CQEs in reverse order.
    ReversedMinis "reversed-minis"
    /// A queue pair ignores its flag for loopback.
    NoForcedLoopback "no-forced-loopback"
}

/// The effects of the configured defect on one activation.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct DefectEffects {
    pub(crate) max_dirty_lines: Option<usize>,
    pub(crate) loses_wide_atomics: bool,
    pub(crate) loses_window_loads: bool,
}

impl Config {
    #[inline]
    pub(crate) fn has(&self, defect: Defect) -> bool {
        self.defect == Some(defect)
    }

    pub(crate) fn defect_effects(&self, unit: u32) -> DefectEffects {
        DefectEffects {
            max_dirty_lines: self.has(Defect::SmallWindowCache).then_some(4),
            loses_window_loads: self.has(Defect::NoWindowLoads),
            loses_wide_atomics: self.has(Defect::Incoherent) && unit >= 2,
        }
    }
}
