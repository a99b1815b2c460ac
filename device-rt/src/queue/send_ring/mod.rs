//! An Ethernet send queue with its own CQ.
//!
//! Only the last WQE of a doorbell is signalled; its completion retires all before it. A port may
//! leave even that out while little is in flight, so a completion is on its way whenever anything
//! waits for one.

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

/// What the ring remembers about the WQE that starts at a block. Notes are spaced as blocks are, so
/// each lies a fixed distance from its own.
#[repr(C, align(64))]
struct Note {
    /// A receive queue's mark to clear when the WQE has completed, or null.
    loan: *mut bool,
    /// For a signalled WQE, the producer counter after it.
    end: u64,
    /// For a signalled WQE, what the ring's owner asked to be given back.
    tag: u64,
}

const _: () = assert!(size_of::<Note>() == descriptor::SEND_SCRATCH);
const _: () = assert!(size_of::<Note>() == size_of::<Block>());

/// The slot of a [`SendQueue`](super::SendQueue), and half of a port's.
#[repr(C)]
pub struct SendRing {
    descriptor: descriptor::SendQueue,
    // Counters of blocks.
    produced: u64,
    /// Those that did not start a frame.
    continued: u64,
    completed: u64,
    /// Where the latest signalled WQE ends.
    signalled: u64,
    completions: CompletionRing,
    view: View,
    depth: u64,
    mask: u64,
    run_mask: u64,
    to_note: usize,
    /// The queue's number where the doorbell has it.
    doorbell: u64,
    /// Blocks before this may hold a loan, or differ from what a [`Batch`] expects to find.
    irregular_until: u64,
    /// Those from this on differ in their key at most.
    reshaped_until: u64,
    /// Where the latest WQE starts; null once the NIC has been told of it.
    last: *mut Block,
    /// Set if batches are used: the key that they send under.
    batch_key: Option<MemoryKey>,
    /// The thread must be woken by the next completion. Only ever set while one is on its way.
    awaited: bool,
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
    fn note(&self, block: *mut Block) -> *mut Note {
        block.addr().wrapping_add(self.to_note) as *mut Note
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
    pub(crate) fn reserve(&mut self, blocks: usize) -> bool {
        let enough = self.room() >= blocks;
        if !enough {
            self.awaited = true;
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

    /// Writes a WQE of any shape, which may run over the ring's end.
    ///
    /// # Safety
    ///
    /// There is room for it, no length in `data` is 0, and the memory there stays as it is until
    /// the WQE completes. `loan` is null or a mark from this thread's receive queues.
    #[inline(always)]
    pub(super) unsafe fn push(
        &mut self,
        inline: &[u8],
        data: &[Data],
        checksums: u8,
        loan: *mut bool,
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
        // SAFETY: there is a note for each block, and only this thread reaches them.
        unsafe { (*self.note(self.last)).loan = loan };
        self.produced += control.blocks() as u64;
        self.continued += control.blocks() as u64 - 1;
        if self.batch_key.is_some() {
            (self.irregular_until, self.reshaped_until) = (self.produced, self.produced);
        } else if !loan.is_null() {
            self.irregular_until = self.produced;
        }
    }

    /// Takes the completions that have come, and gives the tag of the latest.
    #[inline(always)]
    pub(crate) fn reap(&mut self) -> Option<u64> {
        let from = self.completed;
        let tag = self.reap_one()?;
        self.awaited = false;
        if self.completed != self.signalled || from < self.irregular_until {
            return Some(self.reap_rest(from, tag));
        }
        Some(tag)
    }

    #[inline(always)]
    fn reap_one(&mut self) -> Option<u64> {
        let index = self.completions.take_send()?;
        let block = self.block(index.into());
        // SAFETY: the WQE has completed, so its block is ours again; so is its note, as ever.
        let Note { end, tag, .. } = unsafe {
            set_flags(block, 0);
            self.note(block).read()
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
        self.restore(from..self.completed.min(self.irregular_until));
        tag
    }

    /// Returns the loans of free blocks, and writes the words that a batch leaves alone.
    #[inline(always)]
    fn restore(&mut self, counters: Range<u64>) {
        let (key, is_reshaped) = (self.batch_key, counters.start < self.reshaped_until);
        let simple =
            Control::new(Opcode::SEND, self.descriptor.number, 0, SIMPLE_SEGMENTS).encode();
        let mut from = counters.start;
        while from < counters.end {
            // As far as the ring's end, so that the loops only step a pointer.
            let len = (counters.end - from).min(self.depth - (from & self.mask)) as usize;
            // SAFETY: the blocks are free.
            let blocks = unsafe { core::slice::from_raw_parts_mut(self.block(from), len) };
            let to_note = self.to_note;
            let return_loan = |block: &mut Block| {
                let note = core::ptr::from_mut(block).addr().wrapping_add(to_note) as *mut Note;
                // SAFETY: a note is this thread's alone, and a mark outlasts it.
                unsafe {
                    if let Some(mark) = (*note).loan.as_mut() {
                        (*mark, (*note).loan) = (false, core::ptr::null_mut());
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
                None => blocks.iter_mut().for_each(return_loan),
                Some(keyed) => blocks.iter_mut().for_each(|block| {
                    return_loan(block);
                    let [control, ethernet, data, _] = block;
                    data.0[0] = keyed;
                    if is_reshaped {
                        (*control, *ethernet) = (simple, Segment::default());
                    }
                }),
            }
            from += len as u64;
        }
    }

    /// Whether some WQE in flight has no completion on its way.
    #[inline(always)]
    pub(crate) fn is_unsignalled(&self) -> bool {
        self.signalled != self.produced
    }

    /// Whether all that is in flight is a port's own frames, in WQEs that need no restoring.
    #[inline(always)]
    pub(crate) fn is_regular(&self) -> bool {
        self.irregular_until <= self.completed
    }

    /// Whether the NIC has yet to be told of some WQE.
    #[inline(always)]
    pub(crate) fn has_new(&self) -> bool {
        !self.last.is_null()
    }

    /// Adds a WQE that sends nothing, to carry a signal.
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
        (self.produced, self.continued) = (self.produced + 1, self.continued + 1);
        (self.irregular_until, self.reshaped_until) = (self.produced, self.produced);
    }

    /// Asks for a completion of all that is in flight, if anything [is new](Self::has_new).
    /// [`reap`](Self::reap) gives `tag` back.
    #[inline(always)]
    pub(crate) fn signal(&mut self, tag: u64) {
        let (last, end) = (self.last, self.produced);
        if !last.is_null() {
            self.signalled = end;
            // SAFETY: the NIC has not been told of this WQE, and its note is this thread's alone.
            unsafe {
                let note = &mut *self.note(last);
                (note.end, note.tag) = (end, tag);
                set_flags(last, Control::SIGNALLED);
            }
        }
    }

    /// Rings the doorbell if anything is new, and returns whether anything is in flight.
    #[inline(always)]
    pub(crate) fn ring(&mut self) -> bool {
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
        self.to_note = scratch.0.wrapping_sub(ring.0) as usize;
        self.doorbell = u64::from(number.0) << 32;
    }

    fn map_buffers(&mut self, entity: Entity) {
        self.view = View::of(self.buffers(), entity);
    }

    fn count_frames(&self, counts: &mut FrameCounts) {
        counts.sent += self.produced - self.continued;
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
        self.ring();
        false
    }

    #[inline(always)]
    fn arm(&mut self, short_of_buffers: bool) {
        // Otherwise the completion waits for the next activation, which saves one of its own.
        if self.awaited || short_of_buffers && self.signalled != self.completed {
            core::hint::cold_path();
            self.awaited = true;
            self.completions.arm();
        }
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        self.awaited && self.completions.is_ready()
    }

    #[inline(always)]
    fn is_sending(&self) -> bool {
        self.produced != self.completed
    }
}
