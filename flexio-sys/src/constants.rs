//! C's enums and macros. An enum is a plain integer, since a library may return any value.

pub(crate) mod flexio;
pub(crate) mod rdma_core;
