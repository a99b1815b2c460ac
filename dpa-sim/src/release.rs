//! What is known to differ between the releases of FlexIO.

use std::fmt;

use flexio_sys::FLEXIO_CURRENT_VERSION;

use crate::config::Config;

/// A release of FlexIO, as `flexio_version_set` encodes it.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Release(u64);

impl Release {
    /// The release to simulate, given the version that the program `asked` for, if any.
    pub(crate) fn of(config: &Config, asked: Option<u64>) -> Self {
        let followed = asked.unwrap_or(0).max(FLEXIO_CURRENT_VERSION);
        Self(match config.follows_version_set {
            true => followed.min(config.library_version),
            false => config.library_version,
        })
    }

    pub(crate) fn version(self) -> u64 {
        self.0
    }

    /// From 25.07 a thread's id is its activation id, and the metadata holds it in the activation
    /// id's field.
    pub(crate) fn has_one_thread_id(self) -> bool {
        self.0 >= 0x1907_0000
    }

    /// From 25.10 a process needs an attribute for empty completions.
    pub(crate) fn has_process_attributes(self) -> bool {
        self.0 >= 0x190a_0000
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0 >> 24, self.0 >> 16 & 0xff)
    }
}
