//! Device programs written only for the tests, one a file in `src/bin`. This library holds the
//! types that they share with the tests.

#![no_std]

pub mod calls;
pub mod messages;
pub mod packets;
pub mod published;
pub mod rdma;
pub mod sharing;
