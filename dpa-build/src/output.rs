//! Where a build's notices go.

/// Where a build's notices go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Output {
    /// To standard error, as the build runs.
    Terminal,
    /// To cargo, which shows them when the script has ended, and again on every later build.
    BuildScript,
}

impl Output {
    pub(crate) fn notify(self, text: &str) {
        for line in text.lines() {
            match self {
                Self::Terminal => eprintln!("{line}"),
                Self::BuildScript => println!("cargo::warning={line}"),
            }
        }
    }

    /// Runs `fetch`. A terminal is told beforehand; cargo, which shows notices late, afterwards.
    pub(crate) fn report_fetch<E>(
        self,
        what: &str,
        route: &str,
        fetch: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        if self == Self::Terminal {
            self.notify(&format!("fetching {what} {route}"));
        }
        fetch()?;
        if self == Self::BuildScript {
            self.notify(&format!("{what} was fetched {route}"));
        }
        Ok(())
    }
}
