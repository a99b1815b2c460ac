//! Which of a thread's loads a value was made from.

use super::Moment;

/// What a value in a register, or one that was stored, depends on.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Flow {
    /// When the last of its loads took effect. A load through the value cannot come earlier.
    pub(crate) ready: Moment,
    /// The number of the newest load. A thread counts its loads from 1.
    newest: u64,
    /// Bit `n` stands for the load `n` before that one. Older ones are forgotten.
    loads: u64,
}

impl Flow {
    pub(crate) fn of_load(number: u64, ready: Moment) -> Self {
        Self {
            ready,
            newest: number,
            loads: 1,
        }
    }

    /// A value that is known at `ready`, and made from no load that is followed.
    pub(crate) fn at(ready: Moment) -> Self {
        Self {
            ready,
            ..Self::default()
        }
    }

    #[inline(always)]
    pub(crate) fn join(self, other: Self) -> Self {
        let newest = self.newest.max(other.newest);
        let aligned = |flow: Self| match newest - flow.newest {
            by @ ..64 => flow.loads << by,
            _ => 0,
        };
        Self {
            ready: self.ready.max(other.ready),
            newest,
            loads: aligned(self) | aligned(other),
        }
    }

    /// The numbers of its loads, newest first.
    pub(crate) fn loads(self) -> impl Iterator<Item = u64> {
        let mut left = self.loads;
        std::iter::from_fn(move || {
            let age = (left != 0).then(|| left.trailing_zeros())?;
            left &= left - 1;
            Some(self.newest - u64::from(age))
        })
    }
}
