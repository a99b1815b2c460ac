//! An Ethernet send queue with its own CQ.
//!
//! Only the last WQE of each doorbell is signalled; its completion retires all before it. So
//! whatever is in flight, a completion is always on its way.

use dpa_abi::MemoryKey;
use dpa_abi::descriptor::{self, MAX_WQE_BLOCKS};
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::wqe::{Control, Data, Ethernet, Opcode, SEGMENTS_PER_BLOCK, Segment};

use super::CompletionRing;
use super::buffers::View;
use crate::entry::slot::Slot;
use crate::raw;
use crate::thread::Thread;

type Block = [Segment; SEGMENTS_PER_BLOCK];

/// Control, Ethernet and one data segment.
const SIMPLE_SEGMENTS: u8 = 3;

/// What the ring remembers about the WQE that starts at a block.
#[repr(C)]
struct Note {
    /// A receive queue's mark to clear when the WQE has completed, or null.
    loan: *mut bool,
    /// For a signalled WQE, the producer counter after it.
    end: u32,
    /// For a signalled WQE, what the ring's owner asked to be given back.
    tag: u32,
}

const _: () = assert!(size_of::<Note>() == descriptor::SEND_SCRATCH);

/// The slot of a [`SendQueue`](super::SendQueue), and half of a port's.
#[repr(C)]
pub struct SendRing {
    descriptor: descriptor::SendQueue,
    completions: CompletionRing,
    view: View,
    // Counters of blocks. They wrap, as the NIC's shorter ones do.
    produced: u32,
    rung: u32,
    completed: u32,
    /// Where the latest WQE starts.
    last: u32,
    /// How many of the next blocks may differ from what a [`Batch`] expects to find.
    untidy: u32,
    loans: u32,
    /// The handler was refused for lack of room.
    wants_room: bool,
    armed: bool,
}

impl SendRing {
    #[inline(always)]
    pub(crate) fn buffers(&self) -> &descriptor::Buffers {
        &self.descriptor.buffers
    }

    #[inline(always)]
    fn slot_of(&self, counter: u32) -> usize {
        (counter & (self.descriptor.depth - 1)) as usize
    }

    #[inline(always)]
    fn block(&self, counter: u32) -> *mut Block {
        (self.descriptor.ring.0 as *mut Block).wrapping_add(self.slot_of(counter))
    }

    #[inline(always)]
    fn note(&self, counter: u32) -> *mut Note {
        (self.descriptor.scratch.0 as *mut Note).wrapping_add(self.slot_of(counter))
    }

    #[inline(always)]
    fn set_flags(&self, counter: u32, flags: u8) {
        // SAFETY: both callers pass a WQE that the NIC has not been told of, or has completed.
        unsafe {
            self.block(counter)
                .cast::<u8>()
                .add(Control::FLAGS_OFFSET)
                .write(flags)
        }
    }

    /// Free blocks.
    #[inline(always)]
    pub(crate) fn room(&self) -> usize {
        (self.descriptor.depth - self.produced.wrapping_sub(self.completed)) as usize
    }

    /// Whether `blocks` are free. If not, the thread will be woken when more are.
    #[inline(always)]
    pub(crate) fn reserve(&mut self, blocks: usize) -> bool {
        let enough = self.room() >= blocks;
        if !enough {
            self.wants_room = true;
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
            let block = self.block(
                self.produced
                    .wrapping_add((position / SEGMENTS_PER_BLOCK) as u32),
            );
            // SAFETY: the caller found room for every segment.
            unsafe { (*block)[position % SEGMENTS_PER_BLOCK] = segment };
            position += 1;
        };
        put(control.encode());
        put(ethernet.encode());
        rest.chunks(size_of::<Segment>())
            .for_each(|bytes| put(Segment::from_bytes(padded(bytes))));
        data.iter().for_each(|data| put(data.encode()));

        if !loan.is_null() {
            // SAFETY: there is a note for each block, and only this thread reaches them.
            unsafe { (*self.note(self.produced)).loan = loan };
            self.loans += 1;
        }
        self.last = self.produced;
        self.produced = self.produced.wrapping_add(control.blocks() as u32);
        self.untidy = self.descriptor.depth;
    }

    /// The most frames that one [`Batch`] can take: it stops at the ring's end.
    #[inline(always)]
    pub(crate) fn batch_limit(&self) -> usize {
        self.room()
            .min(self.descriptor.depth as usize - self.slot_of(self.produced))
    }

    /// Lends `fill` a batch of up to `count` frames under `key`, which is the same on every call.
    ///
    /// # Safety
    ///
    /// `count` is at most [`batch_limit`](Self::batch_limit).
    #[inline(always)]
    pub(crate) unsafe fn batch(
        &mut self,
        count: usize,
        key: MemoryKey,
        fill: impl FnOnce(&mut Batch),
    ) {
        if self.untidy != 0 {
            self.tidy(count, key);
        }
        let first = self.block(self.produced);
        let control = Control::new(
            Opcode::SEND,
            self.descriptor.number,
            self.produced as u16,
            SIMPLE_SEGMENTS,
        );
        let mut batch = Batch {
            block: first,
            control: u64::from_be(control.encode().0[0]),
            offloaded: false,
        };
        fill(&mut batch);

        let sent = ((batch.block as usize - first as usize) / size_of::<Block>()) as u32;
        if sent != 0 {
            self.produced = self.produced.wrapping_add(sent);
            self.last = self.produced.wrapping_sub(1);
            self.untidy = if batch.offloaded {
                self.descriptor.depth
            } else {
                self.untidy.saturating_sub(sent)
            };
        }
    }

    /// Writes the words that a batch leaves alone: on the first lap, and on the lap after a WQE of
    /// another shape.
    #[cold]
    #[inline(never)]
    fn tidy(&mut self, count: usize, key: MemoryKey) {
        let data = Data {
            len: 0,
            key,
            address: 0,
        }
        .encode();
        for offset in 0..count as u32 {
            // SAFETY: `batch` was promised that these blocks are free.
            let block = unsafe { &mut *self.block(self.produced.wrapping_add(offset)) };
            (block[0].0[1], block[1], block[2].0[0]) = (0, Segment::default(), data.0[0]);
        }
    }

    /// Takes the completions that have come, and passes on the tag of each.
    #[inline(always)]
    pub(crate) fn reap(&mut self, mut retired: impl FnMut(u32)) {
        while self.is_sending() {
            let Some(index) = self.completions.take_send() else {
                break;
            };
            // SAFETY: as in `push`.
            let Note { end, tag, .. } = unsafe { self.note(index.into()).read() };
            self.set_flags(index.into(), 0);
            if self.loans != 0 {
                self.return_loans(end);
            }
            self.completed = end;
            retired(tag);
        }
        self.wants_room = false;
    }

    #[inline(never)]
    fn return_loans(&mut self, end: u32) {
        for offset in 0..end.wrapping_sub(self.completed) {
            // SAFETY: as in `push`; a mark lasts as long as the thread.
            unsafe {
                let note = self.note(self.completed.wrapping_add(offset));
                if let Some(mark) = (&raw mut (*note).loan)
                    .replace(core::ptr::null_mut())
                    .as_mut()
                {
                    *mark = false;
                    self.loans -= 1;
                }
            }
        }
    }

    /// Asks for a completion of what this activation sent. [`reap`](Self::reap) gives `tag` back.
    #[inline(always)]
    pub(crate) fn signal(&mut self, tag: u32) {
        self.completions.release();
        if self.produced != self.rung {
            self.set_flags(self.last, Control::SIGNALLED);
            // SAFETY: as in `push`.
            let note = unsafe { &mut *self.note(self.last) };
            (note.end, note.tag) = (self.produced, tag);
        }
    }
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
    offloaded: bool,
}

impl Batch {
    /// # Safety
    ///
    /// The batch is not full, `len` is not 0, and the memory stays as it is until it has been sent.
    #[inline(always)]
    pub(crate) unsafe fn push(&mut self, address: u64, len: u32, checksums: u8) {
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
        // SAFETY: the length is the segment's first word. The key after it is already there.
        unsafe { core::ptr::from_mut(data).cast::<u32>().write(len.to_be()) };
        data.0[1] = address.to_be();
        // The index cannot carry into the next field: it wraps only where the ring ends.
        self.control = self.control.wrapping_add(1 << Control::INDEX_SHIFT);
        self.block = self.block.wrapping_add(1);
    }
}

impl Slot for SendRing {
    const NEED: Need = Need::of(Kind::SEND_QUEUE);

    fn start(&mut self, _thread: &Thread) {
        self.completions = CompletionRing::new(&self.descriptor.cq);
        self.untidy = self.descriptor.depth;
        self.map_buffers();
    }

    fn map_buffers(&mut self) {
        self.view = View::of(self.buffers());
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
        if self.produced != self.rung {
            self.rung = self.produced;
            // SAFETY: the stub has published the WQEs, whose writers vouched for their memory.
            let ring = || unsafe { raw::ring_send(self.descriptor.number, self.produced as u16) };
            self.completions.route().through(ring);
        }
        false
    }

    #[inline(always)]
    fn arm(&mut self, short_of_buffers: bool) {
        // Otherwise the completion waits for the next activation, which saves one of its own.
        self.armed = (short_of_buffers || self.wants_room) && self.is_sending();
        if self.armed {
            self.completions.arm();
        }
    }

    #[inline(always)]
    fn has_work(&self) -> bool {
        self.armed && self.completions.is_ready()
    }

    #[inline(always)]
    fn is_sending(&self) -> bool {
        self.produced != self.completed
    }
}
