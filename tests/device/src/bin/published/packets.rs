//! The packet loops. Each function must be given queues that the host made for this thread alone.

#![expect(
    unsafe_op_in_unsafe_fn,
    reason = "every line rests on that one promise"
)]

use core::arch::asm;

use device_rt::abi::wqe::{Control, Opcode};
use device_rt::abi::{CqNumber, QueueNumber};
use device_rt::raw::{self, fence};
use test_programs::published::{BATCH, DEPTH, HEADER, Queues};

// In a CQE.
const BYTE_COUNT: u64 = 44;
const WQE_COUNTER: u64 = 60;
const OP_OWN: u64 = 63;
// In a WQE.
const ETHERNET: u64 = 16;
const DATA: u64 = 32;

macro_rules! get {
    ($queues:ident . $($field:tt)+) => {
        (&raw const (*$queues).$($field)+).read_volatile()
    };
}

macro_rules! set {
    ($queues:ident . $field:ident = $value:expr) => {
        (&raw mut (*$queues).$field).write_volatile($value)
    };
}

// Every access is volatile, so that each stays one instruction as in the originals. Doorbell records
// and ownership bytes are no special case here, so `volatile_register` would mark nothing out.
#[inline(always)]
unsafe fn load<T>(address: u64) -> T {
    (address as *const T).read_volatile()
}

#[inline(always)]
unsafe fn store<T>(address: u64, value: T) {
    (address as *mut T).write_volatile(value);
}

/// Binds the window if the buffers are in host memory, and on the first call prepares every WQE.
pub(crate) unsafe fn open(address: u64, is_first: bool) -> *mut Queues {
    let q = address as *mut Queues;
    if get!(q.in_host_memory) != 0 {
        set!(q.to_window = super::bind_buffer(0, get!(q.key)));
    }
    for wqe in (0..DEPTH as u64).take_while(|_| is_first) {
        let wqe = get!(q.sq_ring) + 64 * wqe;
        let number = QueueNumber(get!(q.sq_number) as u32);
        store(wqe, Control::new(Opcode::SEND, number, 0, 3).encode());
        store(wqe + DATA + 4, (get!(q.key) as u32).to_be());
    }
    q
}

pub(crate) unsafe fn arm(q: *mut Queues) {
    fence::publish();
    raw::arm(CqNumber(get!(q.cq_number) as u32), get!(q.cq_index) as u32);
}

#[inline(always)]
unsafe fn next_cqe(q: *mut Queues) -> Option<u64> {
    let cqe = get!(q.cqe);
    (u64::from(load::<u8>(cqe + OP_OWN) & 1) == get!(q.cq_owner)).then_some(cqe)
}

#[inline(always)]
unsafe fn step_cq(q: *mut Queues) {
    let index = get!(q.cq_index) + 1;
    set!(q.cq_index = index);
    let slot = index & get!(q.mask);
    set!(q.cqe = get!(q.cq_ring) + 64 * slot);
    if slot == 0 {
        core::hint::cold_path();
        set!(q.cq_owner = get!(q.cq_owner) ^ 1);
    }
    store(get!(q.cq_record), (index as u32 & 0xff_ffff).to_be());
}

#[inline(always)]
unsafe fn repost(q: *mut Queues) {
    let record = get!(q.rq_record);
    store(record, u32::from_be(load(record)).wrapping_add(1).to_be());
}

#[inline(always)]
unsafe fn post(q: *mut Queues, address: u64, length: u32, in_host_memory: bool) {
    let index = get!(q.sq_index);
    let wqe = get!(q.sq_ring) + 64 * (index & get!(q.mask));
    store(wqe, first_word(index));
    store(wqe + DATA, length.to_be());
    store(wqe + DATA + 8, address.to_be());
    set!(q.sq_index = index + 1);
    fence::publish();
    if in_host_memory {
        fence::window_write_back();
    }
    raw::ring_send(QueueNumber(get!(q.sq_number) as u32), (index + 1) as u16);
}

#[inline(always)]
fn first_word(index: u64) -> u32 {
    (u32::from(index as u16) << 8 | u32::from(Opcode::SEND.0)).to_be()
}

#[inline(never)]
pub(crate) unsafe fn receive(q: *mut Queues) {
    while let Some(cqe) = next_cqe(q) {
        load::<u16>(cqe + WQE_COUNTER);
        load::<u32>(cqe + BYTE_COUNT);
        repost(q);
        step_cq(q);
    }
}

#[inline(never)]
pub(crate) unsafe fn reflect(q: *mut Queues) {
    while let Some(cqe) = next_cqe(q) {
        let length = u32::from_be(load(cqe + BYTE_COUNT));
        let slot = u64::from(u16::from_be(load(cqe + WQE_COUNTER))) % DEPTH as u64;
        let address = u64::from_be(load(get!(q.rq_ring) + 16 * slot + 8));
        let to_window = get!(q.to_window);
        // The compiler would split the misaligned accesses into bytes.
        asm!(
            "ld {a}, 0({frame})", "ld {b}, 6({frame})", "sd {b}, 0({frame})", "sd {a}, 6({frame})",
            frame = in(reg) address.wrapping_add(to_window), a = out(reg) _, b = out(reg) _,
        );
        post(q, address, length, to_window != 0);
        repost(q);
        step_cq(q);
    }
}

#[inline(always)]
unsafe fn next_buffer(q: *mut Queues, stride: u64) -> u64 {
    let index = get!(q.buffer_index);
    set!(q.buffer_index = index + 1);
    get!(q.buffers) + index % DEPTH as u64 * stride
}

/// Repeats a statement for each of these offsets, with no loop.
macro_rules! unrolled {
    ($byte:ident in [$($offset:literal)+] $body:expr) => {
        $({ let $byte: u64 = $offset; $body; })+
    };
}

#[inline(always)]
unsafe fn copy_macs(q: *mut Queues, frame: u64) {
    unrolled!(byte in [0 1 2 3 4 5 6 7 8 9 10 11] store(frame + byte, get!(q.macs[byte as usize])));
}

#[inline(never)]
pub(crate) unsafe fn send(q: *mut Queues, frames: u64) {
    let (thread, length) = (get!(q.thread) as u8, get!(q.length) as u32);
    for _ in 0..frames {
        let (address, to_window) = (next_buffer(q, 1024), get!(q.to_window));
        let frame = address.wrapping_add(to_window);
        copy_macs(q, frame);
        store(frame + 5, load::<u8>(frame + 5).wrapping_add(thread));
        post(q, address, length, to_window != 0);
    }
}

#[inline(never)]
pub(crate) unsafe fn gather(q: *mut Queues, batches: u64) {
    let (number, key) = (get!(q.sq_number) as u32, (get!(q.key) as u32).to_be());
    let (payload, length) = (get!(q.payload), get!(q.length) as u32);
    for _ in 0..batches {
        for left in (0..BATCH).rev() {
            let (frame, index) = (next_buffer(q, 8192), get!(q.sq_index));
            copy_macs(q, frame);
            // The description does not say what these fields are. Here half are zeros, and half
            // come from counters.
            unrolled!(byte in [12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28] store(frame + byte, 0_u8));
            unrolled!(byte in [29 30 31 32 33 34 35 36 37 38 39 40 41 42 43 44 45] store(frame + byte, (index >> (byte % 8 * 8)) as u8));

            let wqe = get!(q.sq_ring) + 64 * (index & get!(q.mask));
            let flags = if left == 0 { Control::SIGNALLED } else { 0 };
            store(wqe, first_word(index));
            store(wqe + 4, (number << 8 | 4).to_be());
            store(wqe + 8, u32::from(flags).to_be());
            store(wqe + 12, 0_u32);
            unrolled!(word in [0 4 8 12] store(wqe + ETHERNET + word, 0_u32));
            for (segment, address, length) in
                [(DATA, frame, HEADER as u32), (DATA + 16, payload, length)]
            {
                store(wqe + segment, length.to_be());
                store(wqe + segment + 4, key);
                store(wqe + segment + 8, address.to_be());
            }
            set!(q.sq_index = index + 1);
        }
        fence::publish();
        raw::ring_send(QueueNumber(number), get!(q.sq_index) as u16);
        fence::publish();
        while next_cqe(q).is_none() {}
        step_cq(q);
    }
}
