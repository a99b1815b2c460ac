//! The device side of `selftest --measure`. Each function returns cycles, and the host does the
//! arithmetic.
//!
//! The timed loops are written in assembly, so that the compiler adds nothing to them.

#![expect(unsafe_code, reason = "it times single instructions")]

use core::arch::asm;

use device_rt::abi::rtos::{outbox, syscall};
use device_rt::abi::wqe::{Control, Opcode, Segment};
use device_rt::raw::{self, Entity, fence};
use device_rt::{HostSlice, Next, Window, event_handler, rpc, time};
use dpa_selftest::timing::*;
use volatile_register::{RO, WO};

/// The cycles of `$turns` turns of a loop around some instructions, which may change `t0`.
macro_rules! timed {
    ($turns:expr, $($instruction:literal)* $(, $($operands:tt)+)?) => {{
        let (start, end): (u64, u64);
        asm!(
            "rdcycle {start}",
            "2:", $($instruction,)* "addi {turns}, {turns}, -1", "bnez {turns}, 2b",
            "rdcycle {end}",
            start = out(reg) start, end = out(reg) end, turns = inout(reg) $turns => _,
            $($($operands)+,)?
            out("t0") _,
        );
        end.wrapping_sub(start)
    }};
}

/// The thread's address for the start of `area`. For host memory it binds the first window entity.
///
/// # Safety
///
/// Nothing else uses the first window.
unsafe fn bind_area(area: Area) -> u64 {
    if area.key == 0 {
        return area.address;
    }
    // SAFETY: passed on from the caller.
    unsafe { raw::bind_window(Entity::First, device_rt::abi::MemoryKey(area.key as u32)) };
    raw::window_pointer(Entity::First, area.address) as u64
}

#[rpc]
fn time_instructions(line: u64) -> Instructions {
    // SAFETY: the host gives a line of the heap that nothing else uses.
    unsafe {
        Instructions {
            empty: timed!(TURNS,),
            add: timed!(TURNS, "addi t0, {x}, 1", x = in(reg) line),
            multiply: timed!(TURNS, "mul t0, {x}, {x}", x = in(reg) line),
            divide: timed!(TURNS, "divu t0, {x}, {y}", x = in(reg) !line, y = in(reg) 1_000_003),
            store: timed!(TURNS, "sd zero, 0({x})", x = in(reg) line),
            load: timed!(TURNS, "ld t0, 0({x})" "addi t0, t0, 1", x = in(reg) line),
            read_fence: timed!(TURNS, "fence r, r"),
            write_fence: timed!(TURNS, "sd zero, 0({x})" "fence w, w", x = in(reg) line),
            atomic: timed!(TURNS, "amoadd.d t0, {x}, ({x})" "addi t0, t0, 1", x = in(reg) line),
        }
    }
}

/// Times three loops through a window: a store; a store and `fence o,o`; `fence i,i` and a load.
#[rpc]
fn time_window_fences(area: Area) -> [u64; 3] {
    // SAFETY: the host gives memory that nothing else uses, and every store is written back.
    unsafe {
        let line = bind_area(area);
        [
            timed!(TURNS, "sd zero, 0({x})", x = in(reg) line),
            timed!(TURNS, "sd zero, 0({x})" "fence o, o", x = in(reg) line),
            timed!(TURNS, "fence i, i" "ld t0, 0({x})" "addi t0, t0, 1", x = in(reg) line),
        ]
    }
}

/// Times one pass that loads from each of `lines` cache lines.
///
/// # Safety
///
/// That many lines are readable from `start`, and `lines` is not 0.
unsafe fn sweep(start: u64, lines: u64) -> u64 {
    // SAFETY: passed on from the caller.
    unsafe {
        timed!(lines, "ld t0, 0({x})" "addi t0, t0, 1" "addi {x}, {x}, 64", x = inout(reg) start => _)
    }
}

/// After `laps` passes over an area to warm the caches, times single loads throughout one more
/// pass.
#[rpc]
fn time_loads(area: Area, laps: u64) -> [u64; SAMPLES] {
    let step = area.bytes / 64 / SAMPLES as u64;
    let mut times = [0; SAMPLES];
    // SAFETY: the host gives at least two lines for each sample.
    unsafe {
        let start = bind_area(area);
        for _ in 0..laps {
            sweep(start, area.bytes / 64);
        }
        for (index, time) in (0..).zip(&mut times) {
            let line = start + 64 * step * index;
            sweep(line + 64, step - 1);
            // The second load is sure to hit, so subtracting it removes the cost of the timing
            // itself.
            *time = sweep(line, 1).saturating_sub(sweep(line, 1));
        }
    }
    times
}

/// Times the last of `laps` passes over an area of the heap. Each pass loads from every line, or
/// stores to it.
#[rpc]
fn time_lap(area: Area, laps: u64, stores: u64) -> u64 {
    let (start, lines) = (area.address, area.bytes / 64);
    // SAFETY: the host gives an area that is not empty, and that nothing else uses.
    let lap = |_, _| unsafe {
        match stores {
            0 => sweep(start, lines),
            _ => timed!(lines, "sd zero, 0({x})" "addi {x}, {x}, 64", x = inout(reg) start => _),
        }
    };
    (0..laps).fold(0, lap)
}

/// # Safety
///
/// The queue is this thread's alone, and has room for [`NOPS`] more.
unsafe fn write_nops(queue: &Queue, flags: u8) {
    for index in 0..NOPS {
        let nop = Control::new(Opcode::NOP, queue.number(), index as u16, 1);
        let block = (queue.ring + 64 * index) as *mut Segment;
        // SAFETY: passed on from the caller.
        unsafe { block.write_volatile(Control { flags, ..nop }.encode()) };
    }
    fence::publish();
}

/// Times a loop that rings the doorbell for each of [`NOPS`] NOPs, waiting for the outbox as the
/// runtime does.
#[rpc]
fn time_doorbells(queue: Queue) -> u64 {
    // SAFETY: the host gives a new queue of that depth, and each doorbell is for one more NOP.
    unsafe {
        write_nops(&queue, 0);
        timed!(
            NOPS,
            "3: ld t0, {control}({outbox})" "andi t0, t0, 1" "bnez t0, 3b"
            "addi {value}, {value}, 1" "sd {value}, {send}({outbox})",
            control = const outbox::CONTROL,
            send = const outbox::SEND,
            outbox = in(reg) (*raw::context()).outbox_base,
            value = inout(reg) queue.number << 32 => _
        )
    }
}

/// The shortest time of a system call that selects the outbox that is already selected.
#[rpc]
fn time_system_call() -> u64 {
    // SAFETY: the call changes nothing.
    let once = |_| unsafe {
        let context = raw::context();
        let arguments = [
            (*context).default_outbox.into(),
            (*context).outbox_base,
            0,
            0,
        ];
        let start = time::cycles();
        raw::system_call(syscall::SET_OUTBOX, arguments);
        time::cycles().wrapping_sub(start)
    };
    (0..NOPS).map(once).min().unwrap_or(0)
}

/// Ends the activation at once, without the stub's fences, which are timed by themselves.
///
/// # Safety
///
/// The handler has no queue that the runtime manages, and no store through a window to write back.
unsafe fn end_activation(how: u64) -> Next {
    // SAFETY: passed on from the caller.
    unsafe { raw::system_call(syscall::END_ACTIVATION, [how, 0, 0, 0]) };
    Next::Finish
}

/// Times retriggers. Then it times NOPs that it sleeps for, and NOPs that it polls for. It must stay
/// on one execution unit, since each has its own counter.
#[event_handler]
fn time_waking(
    queue: Queue,
    window: &mut Window,
    report: &HostSlice<Waking>,
    #[state] least: &mut Waking,
    #[state] steps: &mut u64,
    #[state] since: &mut u64,
) -> Next {
    const RESCHEDULE: u64 = 0;
    const RETRIGGER: u64 = 2;
    const EACH: u64 = NOPS / 2;
    let taken = time::cycles().wrapping_sub(*since);
    let keep_least = |least: &mut u64, taken: u64| {
        if *least == 0 || taken < *least {
            *least = taken;
        }
    };
    // SAFETY: the host gives new queues of `NOPS` entries, whose CQ wakes this thread.
    unsafe {
        let has_completed =
            |index: u64| (*((queue.cq_ring + 64 * index + 63) as *const RO<u8>)).read() & 1 == 0;
        let ring = |index: u64| {
            let start = time::cycles();
            raw::ring_send(queue.number(), index as u16 + 1);
            start
        };
        match *steps {
            0 => write_nops(&queue, Control::SIGNALLED),
            1..=EACH => keep_least(&mut least.retrigger, taken),
            step if has_completed(step - EACH - 1) => keep_least(&mut least.slept, taken),
            _ => return end_activation(RESCHEDULE),
        }
        let step = *steps;
        *steps += 1;
        if step < EACH {
            *since = time::cycles();
            return end_activation(RETRIGGER);
        } else if step < 2 * EACH {
            let index = step - EACH;
            (*(queue.cq_record as *const WO<u32>)).write((index as u32).to_be());
            fence::publish();
            raw::arm(
                device_rt::abi::CqNumber(queue.cq_number as u32),
                index as u32,
            );
            *since = ring(index);
            return end_activation(RESCHEDULE);
        }
        for index in EACH..NOPS {
            let start = ring(index);
            while !has_completed(index) {}
            keep_least(&mut least.polled, time::cycles().wrapping_sub(start));
        }
    }
    window.bind(report).set(0, *least);
    Next::Finish
}
