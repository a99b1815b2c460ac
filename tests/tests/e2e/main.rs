//! Device programs, built as a user builds them, run through `dpa-host` on the simulator.

mod c_handler;
mod calls;
mod cards;
mod command_queue;
mod crashes;
mod faults;
mod flow_table;
mod harness;
mod hosted;
mod large_state;
mod libraries;
mod litmus;
mod logs;
mod mutation;
mod packets;
mod races;
mod rdma;
mod reflector;
mod rings;
mod setup;
mod sharing;
mod stored;
mod strays;
mod time;
mod trace;
mod waiting;
