//! Finding the libraries and their symbols.

use std::ffi::{CString, c_void};
use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

use libloading::os::unix;

use crate::Api;

const OVERRIDE: &str = "FLEXIO_LIBRARY";
const DOCA_DIRECTORY: &str = "/opt/mellanox/flexio/lib";

pub(crate) static LOADED: OnceLock<Api> = OnceLock::new();

impl Api {
    /// Loads the installed libraries, once; they are never unloaded.
    ///
    /// If the environment variable `FLEXIO_LIBRARY` is set, libflexio is that file and no other.
    /// Otherwise it comes from the dynamic loader's search path, or else from
    /// `/opt/mellanox/flexio/lib`. libibverbs and libmlx5 are those that libflexio itself uses.
    /// It is no error if librdmacm [does not load](Self::rdmacm_error).
    pub fn load() -> Result<&'static Api, LoadError> {
        if let Some(api) = LOADED.get() {
            return Ok(api);
        }
        let symbols = Symbols::open()?;
        // SAFETY: these are the libraries that define the names, and they are never closed.
        let api = unsafe { Api::resolve(&symbols) }?;
        Ok(LOADED.get_or_init(|| api))
    }
}

/// One of the shared libraries behind an [`Api`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Library {
    /// NVIDIA's FlexIO host library.
    Flexio,
    /// rdma-core's verbs library.
    Ibverbs,
    /// rdma-core's provider for this hardware.
    Mlx5,
    /// rdma-core's connection manager.
    Rdmacm,
}

impl Library {
    /// The name by which the dynamic loader knows it.
    pub const fn soname(self) -> &'static str {
        match self {
            Self::Flexio => "libflexio.so",
            Self::Ibverbs => "libibverbs.so.1",
            Self::Mlx5 => "libmlx5.so.1",
            Self::Rdmacm => "librdmacm.so.1",
        }
    }

    fn remedy(self) -> &'static str {
        match self {
            Self::Flexio => {
                "install DOCA's FlexIO 25.01 or later, or set FLEXIO_LIBRARY to the library's path"
            }
            Self::Ibverbs | Self::Mlx5 => "install a current rdma-core",
            Self::Rdmacm => "install librdmacm, from the same rdma-core as libibverbs",
        }
    }

    fn candidates(self) -> Vec<PathBuf> {
        if self != Self::Flexio {
            return vec![self.soname().into()];
        }
        match std::env::var_os(OVERRIDE) {
            Some(path) if !path.is_empty() => vec![path.into()],
            _ => vec![
                self.soname().into(),
                Path::new(DOCA_DIRECTORY).join(self.soname()),
            ],
        }
    }
}

impl fmt::Display for Library {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.soname())
    }
}

/// Why [`Api::load`] failed. Each message is one line.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum LoadError {
    /// A library is absent, or the dynamic loader refused it.
    #[error("cannot load {library}: tried {}; {}", attempts.join(" and "), library.remedy())]
    #[non_exhaustive]
    NotLoaded {
        /// Which one.
        library: Library,
        /// Each place tried, with the dynamic loader's reason.
        attempts: Vec<String>,
    },
    /// libflexio is from before versions could be negotiated.
    #[error("{} has no flexio_version_set, so it is older than the FlexIO 25.01 (DOCA 2.10) needed", path.display())]
    #[non_exhaustive]
    TooOld {
        /// The library's file.
        path: PathBuf,
    },
    /// A library lacks a function that every supported release has.
    #[error("{} has no {symbol}; {}", path.display(), library.remedy())]
    #[non_exhaustive]
    MissingSymbol {
        /// Which library.
        library: Library,
        /// Its file.
        path: PathBuf,
        /// The function.
        symbol: &'static str,
    },
}

/// A library that stays loaded for ever.
pub(crate) struct LoadedLibrary {
    handle: *mut c_void,
    path: PathBuf,
}

impl LoadedLibrary {
    /// The file that the dynamic loader chose, which matters when it is the wrong one.
    fn file(&self) -> PathBuf {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        if self.path.is_relative() {
            let mut directory = [0_u8; libc::PATH_MAX as usize];
            // SAFETY: the handle is open, and the request writes a path, for which there is room.
            let status = unsafe {
                libc::dlinfo(
                    self.handle,
                    libc::RTLD_DI_ORIGIN,
                    directory.as_mut_ptr().cast(),
                )
            };
            if let (0, Ok(directory), Some(name)) = (
                status,
                std::ffi::CStr::from_bytes_until_nul(&directory),
                self.path.file_name(),
            ) {
                return Path::new(&*directory.to_string_lossy()).join(name);
            }
        }
        self.path.clone()
    }

    fn new(library: Library) -> Result<Self, LoadError> {
        let mut attempts = Vec::new();
        for path in library.candidates() {
            // Resolving every symbol at once turns a broken installation into an error here, not an
            // abort later.
            // SAFETY: loading runs the library's initialisers, which is what the caller asks for.
            match unsafe { unix::Library::open(Some(&path), unix::RTLD_NOW | unix::RTLD_LOCAL) } {
                Ok(opened) => {
                    return Ok(Self {
                        handle: opened.into_raw(),
                        path,
                    });
                }
                Err(error) => attempts.push(describe_attempt(&path, &error)),
            }
        }
        Err(LoadError::NotLoaded { library, attempts })
    }

    /// libibverbs keeps incompatible functions of the same names under an older symbol version, so
    /// ask for the right version. A library built without versions, such as a simulator, has only
    /// the name.
    #[cfg_attr(not(target_env = "gnu"), allow(unused_variables))]
    fn address(&self, name: &str, version: &str) -> Option<*mut c_void> {
        let name = CString::new(name).ok()?;
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        if !version.is_empty() {
            let version = CString::new(version).ok()?;
            // SAFETY: the handle is open and both strings are terminated.
            let address = unsafe { libc::dlvsym(self.handle, name.as_ptr(), version.as_ptr()) };
            if !address.is_null() {
                return Some(address);
            }
        }
        // SAFETY: the handle is open and the string is terminated.
        let address = unsafe { libc::dlsym(self.handle, name.as_ptr()) };
        (!address.is_null()).then_some(address)
    }
}

fn describe_attempt(path: &Path, error: &libloading::Error) -> String {
    let reason =
        std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string);
    let place = path.display().to_string();
    let reason = reason
        .strip_prefix(&format!("{place}: "))
        .unwrap_or(&reason);
    let reason = reason
        .strip_prefix("cannot open shared object file: ")
        .unwrap_or(reason);
    if place.contains('/') {
        format!("{place} ({reason})")
    } else {
        format!("{place} on the dynamic loader's search path ({reason})")
    }
}

/// The loaded libraries.
pub(crate) struct Symbols {
    flexio: LoadedLibrary,
    ibverbs: LoadedLibrary,
    mlx5: LoadedLibrary,
    pub(crate) rdmacm: Result<LoadedLibrary, LoadError>,
}

impl Symbols {
    fn open() -> Result<Self, LoadError> {
        // Load libflexio first, so that the others resolve to the copies that it brought in.
        let flexio = LoadedLibrary::new(Library::Flexio)?;
        if flexio.address("flexio_version_set", "").is_none() {
            return Err(LoadError::TooOld {
                path: flexio.file(),
            });
        }
        Ok(Self {
            flexio,
            ibverbs: LoadedLibrary::new(Library::Ibverbs)?,
            mlx5: LoadedLibrary::new(Library::Mlx5)?,
            rdmacm: LoadedLibrary::new(Library::Rdmacm),
        })
    }

    pub(crate) fn are_simulated(&self) -> bool {
        self.flexio.address("dpasim_refuse", "").is_some()
    }

    fn opened(&self, library: Library) -> Result<&LoadedLibrary, LoadError> {
        match library {
            Library::Flexio => Ok(&self.flexio),
            Library::Ibverbs => Ok(&self.ibverbs),
            Library::Mlx5 => Ok(&self.mlx5),
            Library::Rdmacm => self.rdmacm.as_ref().map_err(Clone::clone),
        }
    }

    /// # Safety
    /// `F` must be the type of a pointer to that function.
    pub(crate) unsafe fn find<F: Copy>(
        &self,
        library: Library,
        name: &str,
        version: &str,
    ) -> Option<F> {
        const { assert!(size_of::<F>() == size_of::<*mut c_void>()) };
        let address = self.opened(library).ok()?.address(name, version)?;
        // SAFETY: the address is not null, and the caller vouches for its type.
        Some(unsafe { std::mem::transmute_copy(&address) })
    }

    /// # Safety
    /// As for [`Self::find`].
    pub(crate) unsafe fn require<F: Copy>(
        &self,
        library: Library,
        symbol: &'static str,
        version: &str,
    ) -> Result<F, LoadError> {
        let opened = self.opened(library)?;
        // SAFETY: the caller's promise is the same.
        let found = unsafe { self.find(library, symbol, version) };
        found.ok_or_else(|| LoadError::MissingSymbol {
            library,
            path: opened.file(),
            symbol,
        })
    }
}
