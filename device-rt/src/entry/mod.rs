//! Entry points: what lies between the RTOS and the user's functions.

mod control;
pub(crate) mod error_handler;
pub(crate) mod handler;
pub(crate) mod manifest;
pub(crate) mod rpc;
pub(crate) mod slot;
pub(crate) mod state;
mod transfer;
