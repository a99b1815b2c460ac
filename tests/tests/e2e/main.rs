//! Device programs, built as a user builds them, run through `dpa-host` on the simulator.

mod calls;
mod crashes;
mod logs;
mod reflector;
mod setup;
mod trace;
