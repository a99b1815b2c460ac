//! The C types and functions of libflexio and rdma-core, loaded at run time.
//!
//! Nothing is linked and no header is read at build time, so this crate builds without DOCA.
//! [`Api`] is one table of every function. [`Api::load`] fills it from the installed libraries,
//! and a simulator can fill it with its own.
//!
//! The types keep their C names and have the layouts of FlexIO 25.01. Later releases append
//! fields, so pass every attribute struct in a [`Padded`].
//!
//! ```no_run
//! use flexio_sys::{Api, FLEXIO_CURRENT_VERSION};
//!
//! let api = Api::load()?;
//! // SAFETY: the call takes only a number.
//! let status = unsafe { (api.flexio_version_set)(FLEXIO_CURRENT_VERSION) };
//! assert_eq!(status, 0);
//! # Ok::<(), flexio_sys::LoadError>(())
//! ```
#![allow(non_camel_case_types)]

#[macro_use]
mod declare;

mod api;
mod constants;
#[doc(hidden)]
pub mod describe;
mod flexio;
mod functions;
mod load;
mod matching;
mod padded;
mod rdma_cm;
mod rdma_core;
mod topology;
mod wait;

pub use api::Api;
pub use constants::flexio::*;
pub use constants::rdma_core::*;
pub use flexio::*;
pub use load::{Library, LoadError};
pub use matching::{MatchBlock, MatchField, MatchParameters};
pub use padded::{CStruct, Padded};
pub use rdma_cm::*;
pub use rdma_core::*;

/// Every type that the signatures of [`with_functions!`] name. Not a stable interface.
#[doc(hidden)]
pub mod signature {
    pub use std::ffi::{c_char, c_int, c_uint, c_void};

    pub use libc::{FILE, pthread_t, sockaddr};

    pub use crate::api::Table;
    pub use crate::constants::flexio::*;
    pub use crate::constants::rdma_core::*;
    pub use crate::flexio::*;
    pub use crate::rdma_cm::*;
    pub use crate::rdma_core::*;
}
pub use wait::{COMPANY_ACTED, COMPANY_NONE, COMPANY_POSSIBLE};
