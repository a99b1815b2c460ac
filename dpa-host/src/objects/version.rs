//! Releases of FlexIO, and agreeing on one with the library.

use std::fmt;

use flexio_sys::{
    Api, FLEXIO_CURRENT_VERSION, FLEXIO_VER_MAJOR_OFFS, FLEXIO_VER_MINOR_OFFS, Padded,
    flexio_app_attr,
};

use super::app::{DEFAULT_OS_VERSION, app_calls};
use super::{flexio, owned};
use crate::{Error, Result};

/// A release of FlexIO. It prints as `25.01`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub(super) u64);

impl Version {
    /// 25.01, which comes with DOCA 2.10: the oldest release that is supported.
    pub const OLDEST: Self = Self(FLEXIO_CURRENT_VERSION);

    /// The release of `month` in the year 2000 + `year`.
    pub const fn new(year: u8, month: u8) -> Self {
        Self((year as u64) << FLEXIO_VER_MAJOR_OFFS | (month as u64) << FLEXIO_VER_MINOR_OFFS)
    }

    /// There is one release a quarter.
    fn releases() -> impl Iterator<Item = Self> {
        (23..=99).flat_map(|year| [1, 4, 7, 10].map(|month| Self::new(year, month)))
    }

    /// The library's own release, if it can be told.
    ///
    /// No function reports it. But the library refuses an app that is newer than itself, so this
    /// offers it one empty app for each release. It prints one error when it refuses.
    pub fn of_library(api: &'static Api) -> Option<Self> {
        let mut accepted = None;
        for release in Self::releases() {
            if !release.is_accepted_in_app(api) {
                return accepted;
            }
            accepted = Some(release);
        }
        None
    }

    fn is_accepted_in_app(self, api: &'static Api) -> bool {
        let (calls, contents) = (app_calls(api), [0u64]);
        let mut attr = Padded::new(flexio_app_attr {
            flexio_dev_versions: &raw const self.0,
            flexio_dev_versions_len_size: 1,
            dpa_api_version: DEFAULT_OS_VERSION,
            app_name: c"version probe".as_ptr(),
            app_ptr: contents.as_ptr().cast(),
            app_bsize: size_of_val(&contents),
            ..Default::default()
        });
        // SAFETY: the library does not look inside the image, and the app is destroyed at once.
        unsafe { owned!(calls, flexio_app_create(attr.as_mut_ptr(); out), flexio_app_destroy) }
            .is_ok()
    }

    /// Tells the library which release's fields this crate fills, and gives what was agreed.
    /// [`App::new`](crate::App::new) does it.
    ///
    /// That is [`OLDEST`](Self::OLDEST) if possible. The library takes one value for the whole
    /// program, so a later one will do if other code has already set it: the fields that later
    /// releases add are all left zero.
    pub fn negotiate(api: &'static Api) -> Result<Self> {
        let calls = app_calls(api);
        let set = |version: Self| {
            // SAFETY: the call takes only a number, and a refusal changes nothing.
            unsafe { flexio!(calls, flexio_version_set(version.0)) }.map(|()| version)
        };
        let oldest = Self::OLDEST;
        set(oldest).or_else(|refusal| match Self::of_library(api) {
            Some(library) if library >= oldest => {
                let mut later = Self::releases().filter(|&release| oldest < release && release <= library);
                later.find_map(|release| set(release).ok()).ok_or_else(|| {
                    Error::Unsupported(format!(
                        "{refusal} for FlexIO {oldest} and later, although libflexio is {library}; it takes one \
                         version for the whole program, so other code here may have set an older one"
                    ))
                })
            }
            library => Err(Error::Unsupported(format!(
                "libflexio is {}, and FlexIO {oldest} (DOCA 2.10) or later is needed",
                library.map_or_else(|| format!("older than {oldest}"), |library| library.to_string())
            ))),
        })
    }

    /// Why an app of this version was refused, if the library is too old for it.
    pub(super) fn explain_refusal(self, api: &'static Api) -> Option<Error> {
        let library = Self::of_library(api).filter(|&library| library < self)?;
        Some(Error::Unsupported(format!(
            "the image was built for FlexIO {self}, and libflexio is {library}; update DOCA, or rebuild the image"
        )))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{}.{:02}",
            self.0 >> FLEXIO_VER_MAJOR_OFFS,
            (self.0 >> FLEXIO_VER_MINOR_OFFS) as u8
        )?;
        match self.0 as u16 {
            0 => Ok(()),
            patch => write!(f, ".{patch}"),
        }
    }
}
