//! The firmware and the RTOS: loading a process, and running its threads.

mod activation;
mod call;
mod copy;
mod crash;
mod image;
mod process;
mod scheduler;
mod syscall;
mod thread;

pub(crate) use image::{App, Function, Packing};
pub(crate) use process::{Process, ProcessId};
pub(crate) use scheduler::{Scheduler, Units};
pub(crate) use thread::{Role, State, Thread, ThreadId, ThreadSpec};
