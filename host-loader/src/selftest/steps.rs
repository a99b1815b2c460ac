//! The steps, in order.

use anyhow::Result;
use dpa_host::Program;

use super::{cores, network, threads, time};

pub(super) struct Step {
    pub(super) name: &'static str,
    /// The earlier steps that must have passed.
    pub(super) needs: &'static [&'static str],
    /// The ids of the assumptions in `docs/hardware.md` that no earlier step rests on.
    pub(super) assumptions: &'static [&'static str],
    /// Runs the step. On success it returns a few words on what it saw.
    pub(super) run: fn(&Program) -> Result<String>,
}

macro_rules! steps {
    ($($name:literal after $needs:expr => $run:path, $assumptions:expr;)*) => {
        pub(super) const STEPS: &[Step] = &[
            $(Step { name: $name, needs: &$needs, assumptions: &$assumptions, run: $run },)*
        ];
    };
}

steps! {
    "load" after [] => cores::load, [
        "layouts", "appended-fields", "version-set", "app-create", "foreign-image", "os-version", "unsigned",
        "process-attributes",
    ];
    "heap" after ["load"] => cores::heap, ["heap-copy"];
    "call" after ["load"] => cores::call, ["rpc-entry", "rpc-block", "rpc-stub", "context", "syscalls"];
    "context" after ["call"] => cores::context, ["fixed-addresses"];
    "statics" after ["call"] => cores::statics, ["statics"];
    "instructions" after ["call"] => cores::instructions, ["isa"];
    "stack" after ["call"] => cores::stack, ["stack"];
    "counters" after ["call"] => cores::counters, ["counters"];
    "window" after ["call"] => cores::window, ["window-address"];
    "second-window" after ["window"] => cores::second_window, ["second-window"];
    "log" after ["statics", "window"] => cores::log, ["window-log"];
    "atomics" after ["call"] => cores::atomics, ["amo"];
    "crash" after ["call"] => cores::crash, ["exit-status"];
    "wake" after ["statics", "atomics", "window"] => threads::wake, ["nop-wakes", "outbox", "arm"];
    "again" after ["wake"] => threads::again, ["retrigger"];
    "polling" after ["again", "window", "counters"] => threads::polling, ["window-fences"];
    "threads" after ["again"] => threads::contention, ["coherent", "pinning", "teardown"];
    "clock" after ["threads", "counters"] => time::clock, ["nic-clock", "unit-counters"];
    "timer" after ["clock", "window"] => time::timer, ["moderation"];
    "switch-rules" after ["heap"] => network::switch_rules, ["switch-manager", "switch-rules"];
    "packets" after ["again", "switch-rules"] => network::packets, ["publish", "send-wqe", "cqe", "receive-ring", "steering", "loopback"];
    "host-buffers" after ["packets", "log"] => network::host_buffers, ["host-frames"];
    "mini-cqes" after ["packets"] => network::mini_cqes, ["mini-layout", "mini-slots"];
    "rdma" after ["again", "heap"] => network::rdma, ["qp-rings", "qp-loopback", "rdma-wqes", "rdma-function"];
}
