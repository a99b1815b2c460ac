//! Where a build's notices go.

/// Who reads a build's notices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Audience {
    /// Someone who watches standard error as the build runs.
    Terminal,
    /// Cargo, which shows a build script's notices when it has ended, and again on every later build.
    Cargo,
}

impl Audience {
    pub(crate) fn tell(self, text: &str) {
        match self {
            Self::Terminal => eprintln!("{text}"),
            Self::Cargo => println!("cargo::warning={text}"),
        }
    }

    /// Runs `fetch`, and tells of it in words that are true when they are read.
    pub(crate) fn tell_of_fetch<E>(
        self,
        what: &str,
        route: &str,
        fetch: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        if self == Self::Terminal {
            self.tell(&format!("fetching {what} {route}"));
        }
        fetch()?;
        if self == Self::Cargo {
            self.tell(&format!("{what} was fetched {route}"));
        }
        Ok(())
    }
}
