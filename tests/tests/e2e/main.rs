//! Device programs, built as a user builds them, run through `dpa-host` on the simulator.

mod c_handler;
mod calls;
mod command_queue;
mod crashes;
mod libraries;
mod hosted;
mod logs;
mod packets;
mod rdma;
mod mutation;
mod packets;
mod reflector;
mod rings;
mod setup;
mod trace;
