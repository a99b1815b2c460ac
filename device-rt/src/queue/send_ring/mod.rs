//! An Ethernet send queue with its own CQ.
//!
//! A work queue entry (WQE) takes one or more 64-byte blocks. Only the last WQE before a doorbell
//! is *signalled*, that is, asks for a completion, which then frees all earlier WQEs too. While few
//! frames are in flight a port may signal none. Whenever anything waits for a completion, one has
//! been asked for.
//!
//! In a `Port`'s ring every free block holds a template WQE, of which a [`Batch`] writes only three
//! words. Any other WQE overwrites the template, which is restored when that WQE has completed.

mod batch;
mod series;

use core::ops::Range;

use dpa_abi::MemoryKey;
use dpa_abi::descriptor::{self, MAX_WQE_BLOCKS};
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::rtos::outbox;
use dpa_abi::wqe::{Control, Data, Ethernet, Opcode, SEGMENTS_PER_BLOCK, Segment};

pub(crate) use self::batch::Batch;
use self::series::Series;
use super::buffers::View;
use super::{CompletionRing, RUN_MASK};
use crate::entry::slot::{FrameCounts, Slot};
use crate::raw::{self, Entity};
use crate::thread::Thread;

type Block = [Segment; SEGMENTS_PER_BLOCK];

/// Control, Ethernet and one data segment.
const SIMPLE_SEGMENTS: u8 = 3;

/// Bookkeeping for the WQE that starts at a block. It has the size of a block, so each one lies at
/// a fixed offset from its block.
#[repr(C, align(64))]
struct WqeInfo {
    /// A receive ring's lent flag, to clear when the WQE has completed; or null.
    lent_flag: *mut bool,
    /// For a signalled WQE, the producer counter after it.
    end: u64,
    /// For a signalled WQE, the value that was passed to [`SendRing::signal`].
    tag: u64,
}

const _: () = assert!(size_of::<WqeInfo>() == descriptor::SEND_SCRATCH);
const _: () = assert!(size_of::<WqeInfo>() == size_of::<Block>());

/// The slot of a [`SendQueue`](super::SendQueue), and the sending half of a port.
#[repr(C)]
pub struct SendRing {
    descriptor: descriptor::SendQueue,
    // Counters of blocks, which never wrap.
    produced: u64,
    /// Blocks that did not start a frame: NOPs, and the later blocks of long WQEs.
    non_frame_blocks: u64,
    completed: u64,
    /// Where the latest signalled WQE ends.
    signalled: u64,
    completions: CompletionRing,
    view: View,
    depth: u64,
    mask: u64,
    run_mask: u64,
    /// From a block's address to that of its [`WqeInfo`].
    info_offset: usize,
    /// The queue's number, shifted to its place in the doorbell register.
    doorbell: u64,
    /// Blocks before this counter may have a lent flag to clear, or differ from the template.
    restore_until: u64,
    /// Blocks before this counter may need the whole template. Later ones differ at most in their
    /// key.
    rewrite_until: u64,
    /// The first block of the latest WQE; null once the doorbell has been rung for it.
    last: *mut Block,
    /// The memory key in the template. Only a `Port`'s ring has one.
    batch_key: Option<MemoryKey>,
    /// The next completion must wake the thread. It is set only while a signalled WQE is in flight.
    wake_on_completion: bool,
    series: Series,
}

impl SendRing {
    #[inline(always)]
    pub(crate) fn buffers(&self) -> &descriptor::Buffers {
        &self.descriptor.buffers
    }

    #[inline(always)]
    fn slot_of(&self, counter: u64) -> usize {
        (counter & self.mask) as usize
    }

    #[inline(always)]
    fn block(&self, counter: u64) -> *mut Block {
        (self.descriptor.ring.0 as *mut Block).wrapping_add(self.slot_of(counter))
    }

    #[inline(always)]
    fn info(&self, block: *mut Block) -> *mut WqeInfo {
        block.addr().wrapping_add(self.info_offset) as *mut WqeInfo
    }

    #[inline(always)]
    pub(super) fn depth(&self) -> u64 {
        self.depth
    }

    /// How many blocks have been written.
    #[inline(always)]
    pub(super) fn produced(&self) -> u64 {
        self.produced
    }

    /// Free blocks.
    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        (self.depth + self.completed - self.produced) as usize
    }

    /// Whether `blocks` are free. If not, the thread will be woken when more are.
    #[inline(always)]
    pub(crate) fn has_room_or_wake(&mut self, blocks: usize) -> bool {
        let enough = self.room() >= blocks;
        if !enough {
            self.wake_on_completion = true;
        }
        enough
    }

    /// The buffer that belongs to the next WQE, and the NIC's address for it. It is free whenever
    /// there is room for a WQE.
    #[inline(always)]
    pub(super) fn next_buffer(&self) -> (*mut u8, u64) {
        let buffer = self
            .view
            .buffer(self.buffers(), self.slot_of(self.produced));
        (buffer, self.view.nic_address(buffer))
    }

    /// How many blocks a WQE of this shape takes.
    #[inline(always)]
    pub(super) fn blocks_for(inline_len: usize, data: usize) -> usize {
        let ethernet = Ethernet {
            inline_len: inline_len as u16,
            ..Ethernet::default()
        };
        (2 + ethernet.inline_segments() + data).div_ceil(SEGMENTS_PER_BLOCK)
    }

    /// Writes a WQE of any shape, which may wrap round the ring's end.
    ///
    /// # Safety
    ///
    /// There is room for it, no length in `data` is 0, and the memory there stays as it is until
    /// the WQE completes. `lent_flag` is null, or belongs to one of this thread's receive rings.
    #[inline(always)]
    pub(super) unsafe fn push(
        &mut self,
        inline: &[u8],
        data: &[Data],
        checksums: u8,
        lent_flag: *mut bool,
    ) {
        let (start, rest) = inline.split_at(inline.len().min(2));
        let ethernet = Ethernet {
            checksums,
            mss: 0,
            inline_len: inline.len() as u16,
            inline_start: padded(start),
        };
        let segments = (2 + ethernet.inline_segments() + data.len()) as u8;
        let control = Control::new(
            Opcode::SEND,
            self.descriptor.number,
            self.produced as u16,
            segments,
        );
        debug_assert!(control.blocks() <= MAX_WQE_BLOCKS);

        let mut position = 0;
        let mut put = |segment: Segment| {
            let block = self.block(self.produced + (position / SEGMENTS_PER_BLOCK) as u64);
            // SAFETY: the caller found room for every segment.
            unsafe { (*block)[position % SEGMENTS_PER_BLOCK] = segment };
            position += 1;
        };
        put(control.encode());
        put(ethernet.encode());
        rest.chunks(size_of::<Segment>())
            .for_each(|bytes| put(Segment::from_bytes(padded(bytes))));
        data.iter().for_each(|data| put(data.encode()));

        self.last = self.block(self.produced);
        // SAFETY: there is a `WqeInfo` for each block, and only this thread reaches them.
        unsafe { (*self.info(self.last)).lent_flag = lent_flag };
        self.produced += control.blocks() as u64;
        self.non_frame_blocks += control.blocks() as u64 - 1;
        if self.batch_key.is_some() {
            (self.restore_until, self.rewrite_until) = (self.produced, self.produced);
        } else if !lent_flag.is_null() {
            self.restore_until = self.produced;
        }
    }

    /// Takes the completions that are ready. Returns the tag of the latest, if there was one.
    #[inline(always)]
    pub(crate) fn reap(&mut self) -> Option<u64> {
        let from = self.completed;
        let tag = self.reap_one()?;
        self.wake_on_completion = false;
        if self.completed != self.signalled || from < self.restore_until {
            return Some(self.reap_rest(from, tag));
        }
        Some(tag)
    }

    #[inline(always)]
    fn reap_one(&mut self) -> Option<u64> {
        let index = self.completions.take_send()?;
        let block = self.block(index.into());
        // SAFETY: the WQE has completed, so its block is ours again. Its `WqeInfo` always is.
        let WqeInfo { end, tag, .. } = unsafe {
            set_flags(block, 0);
            self.info(block).read()
        };
        self.completed = end;
        Some(tag)
    }

    /// Takes any further completions, and restores the blocks that have completed since `from`.
    #[cold]
    #[inline(never)]
    fn reap_rest(&mut self, from: u64, mut tag: u64) -> u64 {
        while self.completed != self.signalled
            && let Some(later) = self.reap_one()
        {
            tag = later;
        }
        self.restore(from..self.completed.min(self.restore_until));
        tag
    }

    /// Clears the lent flags of the free blocks `counters`, and writes the template back into them.
    #[inline(always)]
    fn restore(&mut self, counters: Range<u64>) {
        let (key, needs_rewrite) = (self.batch_key, counters.start < self.rewrite_until);
        let simple =
            Control::new(Opcode::SEND, self.descriptor.number, 0, SIMPLE_SEGMENTS).encode();
        let mut from = counters.start;
        while from < counters.end {
            // Stop at the ring's end, so that the loops only increment a pointer.
            let len = (counters.end - from).min(self.depth - (from & self.mask)) as usize;
            // SAFETY: the blocks are free.
            let blocks = unsafe { core::slice::from_raw_parts_mut(self.block(from), len) };
            let info_offset = self.info_offset;
            let clear_lent_flag = |block: &mut Block| {
                let info =
                    core::ptr::from_mut(block).addr().wrapping_add(info_offset) as *mut WqeInfo;
                // SAFETY: only this thread reaches a `WqeInfo`, and lent flags last as long as the
                // thread.
                unsafe {
                    if let Some(flag) = (*info).lent_flag.as_mut() {
                        (*flag, (*info).lent_flag) = (false, core::ptr::null_mut());
                    }
                }
            };
            match key.map(|key| {
                Data {
                    len: 0,
                    key,
                    address: 0,
                }
                .encode()
                .0[0]
            }) {
                None => blocks.iter_mut().for_each(clear_lent_flag),
                Some(key_word) => blocks.iter_mut().for_each(|block| {
                    clear_lent_flag(block);
                    let [control, ethernet, data, _] = block;
                    data.0[0] = key_word;
                    if needs_rewrite {
                        (*control, *ethernet) = (simple, Segment::default());
                    }
                }),
            }
            from += len as u64;
        }
    }

    /// Whether any WQE in flight comes after the last signalled one.
    #[inline(always)]
    pub(crate) fn has_unsignalled(&self) -> bool {
        self.signalled != self.produced
    }

    /// Whether every WQE in flight is a template WQE that sends one of the port's own frames.
    #[inline(always)]
    pub(crate) fn has_nothing_to_restore(&self) -> bool {
        self.restore_until <= self.completed
    }

    /// Whether any WQE has been written since the last doorbell.
    #[inline(always)]
    pub(crate) fn needs_doorbell(&self) -> bool {
        !self.last.is_null()
    }

    /// Adds a NOP, so that there is a new WQE to signal.
    ///
    /// # Safety
    ///
    /// There is room for it.
    #[inline(always)]
    pub(crate) unsafe fn push_nop(&mut self) {
        let nop = Control::new(Opcode::NOP, self.descriptor.number, self.produced as u16, 1);
        self.last = self.block(self.produced);
        // SAFETY: the block is free.
        unsafe { (*self.last)[0] = nop.encode() };
        (self.produced, self.non_frame_blocks) = (self.produced + 1, self.non_frame_blocks + 1);
        (self.restore_until, self.rewrite_until) = (self.produced, self.produced);
    }

    /// Signals the latest WQE, unless its doorbell has been rung. Its completion covers all that is
    /// in flight, and makes [`reap`](Self::reap) return `tag`.
    #[inline(always)]
    pub(crate) fn signal(&mut self, tag: u64) {
        let (last, end) = (self.last, self.produced);
        if !last.is_null() {
            self.signalled = end;
            // SAFETY: the NIC has not been told of this WQE, and only this thread reaches its
            // `WqeInfo`.
            unsafe {
                let info = &mut *self.info(last);
                (info.end, info.tag) = (end, tag);
                set_flags(last, Control::SIGNALLED);
            }
        }
    }

    /// Rings the doorbell if there are new WQEs. Returns whether any WQE is in flight.
    #[inline(always)]
    pub(crate) fn ring_doorbell(&mut self) -> bool {
        if self.last.is_null() {
            return self.is_sending();
        }
        self.last = core::ptr::null_mut();
        // SAFETY: the stub has published the WQEs, whose writers vouched for their memory.
        let ring = || unsafe {
            raw::write_outbox(
                outbox::SEND,
                self.doorbell | u64::from(self.produced as u16),
            )
        };
        self.completions.route().through(ring);
        true
    }
}

/// # Safety
///
/// `block` starts a WQE that the NIC has not been told of, or has completed.
#[inline(always)]
unsafe fn set_flags(block: *mut Block, flags: u8) {
    // SAFETY: passed on from the caller.
    unsafe { block.cast::<u8>().add(Control::FLAGS_OFFSET).write(flags) }
}

#[inline(always)]
fn padded<const N: usize>(bytes: &[u8]) -> [u8; N] {
    let mut padded = [0; N];
    padded[..bytes.len()].copy_from_slice(bytes);
    padded
}

impl Slot for SendRing {
    const NEED: Need = Need::of(Kind::SEND_QUEUE);

    fn start(&mut self, _thread: &Thread) {
        self.completions = CompletionRing::new(&self.descriptor.cq);
        let descriptor::SendQueue {
            ring,
            scratch,
            number,
            depth,
            ..
        } = self.descriptor;
        (self.depth, self.mask) = (depth.into(), u64::from(depth) - 1);
        self.run_mask = self.mask & RUN_MASK;
        self.info_offset = scratch.0.wrapping_sub(ring.0) as usize;
        self.doorbell = u64::from(number.0) << 32;
    }

    fn map_buffers(&mut self, entity: Entity) {
        self.view = View::of(self.buffers(), entity);
    }

    fn count_frames(&self, counts: &mut FrameCounts) {
        counts.sent += self.produced - self.non_frame_blocks;
    }

    #[inline(always)]
    fn begin(&mut self) {
        self.reap();
    }

    #[inline(always)]
    fn release(&mut self) {
        self.signal(0);
    }

    #[inline(always)]
    fn post(&mut self) -> bool {
        self.ring_doorbell();
        false
    }

    #[inline(always)]
    fn arm(&mut self, short_of_buffers: bool) {
        // Arm only if something waits for the completion. Otherwise the next activation takes it,
        // which saves waking the thread for it alone.
        if self.wake_on_completion || short_of_buffers && self.signalled != self.completed {
            core::hint::cold_path();
            self.wake_on_completion = true;
            self.completions.arm();
        }
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        self.wake_on_completion && self.completions.is_ready()
    }

    #[inline(always)]
    fn is_sending(&self) -> bool {
        self.produced != self.completed
    }
}
