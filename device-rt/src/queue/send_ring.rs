//! An Ethernet send queue with its own CQ.
//!
//! Only the last WQE of each doorbell is signalled; its completion retires all before it. So
//! whatever is in flight, a completion is always on its way.

use core::ops::Range;

use dpa_abi::MemoryKey;
use dpa_abi::descriptor::{self, MAX_WQE_BLOCKS};
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::rtos::outbox;
use dpa_abi::wqe::{Control, Data, Ethernet, Opcode, SEGMENTS_PER_BLOCK, Segment};

use super::CompletionRing;
use super::buffers::View;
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
    completions: CompletionRing,
    view: View,
    depth: u64,
    mask: u64,
    to_note: usize,
    /// The first half of a [`Batch`]'s control segment, without its index.
    simple_control: u64,
    /// What adds one to that index. As a constant it would be rebuilt for every frame.
    index_step: u64,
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

    /// Prepares every block for batches of frames under `key`, before anything is sent.
    pub(crate) fn allow_batches(&mut self, key: MemoryKey) {
        (self.batch_key, self.reshaped_until) = (Some(key), 1);
        self.restore(0..self.depth);
    }

    /// The most frames that one [`Batch`] can take: it stops at the ring's end.
    #[inline(always)]
    pub(crate) fn batch_limit(&self) -> usize {
        self.room()
            .min(self.depth as usize - self.slot_of(self.produced))
    }

    /// Lends `fill` a batch of up to [`batch_limit`](Self::batch_limit) frames. Returns whether it took any.
    #[inline(always)]
    pub(crate) fn batch(&mut self, fill: impl FnOnce(&mut Batch)) -> bool {
        let first = self.block(self.produced);
        let mut batch = Batch {
            block: first,
            control: self.simple_control | u64::from(self.produced as u16) << Control::INDEX_SHIFT,
            step: self.index_step,
            offloaded: false,
        };
        fill(&mut batch);
        if batch.block != first {
            self.produced += ((batch.block.addr() - first.addr()) / size_of::<Block>()) as u64;
            self.last = batch.block.wrapping_sub(1);
            if batch.offloaded {
                (self.irregular_until, self.reshaped_until) = (self.produced, self.produced);
            }
        }
        batch.block != first
    }

    /// Follows a batch of another queue's frames, whose `loan` ends when the last has been sent.
    ///
    /// # Safety
    ///
    /// The batch took a frame, and `loan` is a mark from this thread's receive queues.
    #[inline(always)]
    pub(crate) unsafe fn end_foreign_batch(&mut self, loan: *mut bool) {
        // SAFETY: there is a note for each block, and only this thread reaches them.
        unsafe { (*self.note(self.last)).loan = loan };
        self.irregular_until = self.produced;
    }

    /// Takes the completions that have come, and passes on the tag of each.
    #[inline(always)]
    pub(crate) fn reap(&mut self, mut retired: impl FnMut(u64)) {
        while self.is_sending() {
            let Some(index) = self.completions.take_send() else {
                break;
            };
            let block = self.block(index.into());
            // SAFETY: the WQE has completed, so its block is ours again; so is its note, as ever.
            let Note { end, tag, .. } = unsafe {
                set_flags(block, 0);
                self.note(block).read()
            };
            let from = core::mem::replace(&mut self.completed, end);
            self.awaited = false;
            retired(tag);
            if from < self.irregular_until {
                self.restore(from..end.min(self.irregular_until));
            }
        }
    }

    /// Returns the loans of free blocks, and writes the words that a batch leaves alone.
    #[inline(never)]
    fn restore(&mut self, counters: Range<u64>) {
        let (key, is_reshaped) = (self.batch_key, counters.start < self.reshaped_until);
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
                        (control.0[1], *ethernet) = (0, Segment::default());
                    }
                }),
            }
            from += len as u64;
        }
    }

    /// Asks for a completion of what this activation sent. [`reap`](Self::reap) gives `tag` back.
    #[inline(always)]
    pub(crate) fn signal(&mut self, tag: u64) {
        let (last, end) = (self.last, self.produced);
        if !last.is_null() {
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

/// A run of one-block WQEs that differ only in index, length and address.
pub(crate) struct Batch {
    block: *mut Block,
    /// The first half of the next control segment, as a number.
    control: u64,
    step: u64,
    offloaded: bool,
}

impl Batch {
    /// # Safety
    ///
    /// Batches are [allowed](SendRing::allow_batches), under the memory's key unless that is given.
    /// This one is not full, `len` is not 0, and the memory stays as it is until it has been sent.
    #[inline(always)]
    pub(crate) unsafe fn push(
        &mut self,
        address: u64,
        len: u32,
        key: Option<MemoryKey>,
        checksums: u8,
    ) {
        // SAFETY: the batch is not full, so the block is free.
        let [control, ethernet, data, _] = unsafe { &mut *self.block };
        control.0[0] = self.control.to_be();
        if checksums != 0 {
            *ethernet = Ethernet {
                checksums,
                ..Ethernet::default()
            }
            .encode();
            self.offloaded = true;
        }
        match key {
            Some(key) => data.0[0] = Data { len, key, address }.encode().0[0],
            // SAFETY: the length is the segment's first word. The key after it is already there.
            None => unsafe { core::ptr::from_mut(data).cast::<u32>().write(len.to_be()) },
        }
        data.0[1] = address.to_be();
        // The index cannot carry into the next field: it wraps only where the ring ends.
        self.control = self.control.wrapping_add(self.step);
        self.block = self.block.wrapping_add(1);
    }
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
        self.to_note = scratch.0.wrapping_sub(ring.0) as usize;
        self.simple_control = u64::from_be(
            Control::new(Opcode::SEND, number, 0, SIMPLE_SEGMENTS)
                .encode()
                .0[0],
        );
        self.index_step = 1 << Control::INDEX_SHIFT;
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
        self.reap(|_| ());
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
        if self.awaited || short_of_buffers && self.is_sending() {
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
