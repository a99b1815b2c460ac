//! Taking messages.

use core::marker::PhantomData;

use dpa_abi::cqe::Opcode;
use dpa_abi::rdma::{Datagram, ROUTING_HEADER_BYTES, Reliable, Service, Transport};
use dpa_abi::{MemoryKey, QueueNumber};

use super::Sender;
use super::member::Member;
use super::receive_ring::BufferInfo;

/// The incoming direction of a [`QueuePair`](super::QueuePair).
pub struct Receiver<'q, T = Reliable>(&'q Member, PhantomData<T>);

impl<'q, T: Transport> Receiver<'q, T> {
    #[inline(always)]
    pub(super) fn new(member: &'q Member) -> Self {
        Self(member, PhantomData)
    }

    /// The next message, if there is one and the activation's budget is not spent.
    #[inline]
    pub fn receive(&mut self) -> Option<Message<'q, T>> {
        let (ring, info) = (self.0.receive()?, self.0.inbox.pop()?);
        // SAFETY: the NIC has finished with the buffer, and gets it back only after the handler has
        // returned. Its key has no remote rights, and a message leaves the inbox only once.
        let buffer = unsafe { &mut *ring.buffer(info) };
        let len = match info.opcode.get() {
            Opcode::WRITE_WITH_IMMEDIATE_RECEIVED => 0,
            _ => buffer.len().min(info.len.get() as usize),
        };
        let start = if T::SERVICE == Service::Datagram {
            ROUTING_HEADER_BYTES.min(len)
        } else {
            0
        };
        Some(Message {
            bytes: &mut buffer[start..len],
            info,
            key: ring.key(),
            transport: PhantomData,
        })
    }

    /// The next message, but only if `output` [has room](Sender::has_room). If it has none,
    /// messages wait and the thread sleeps until it has.
    #[inline]
    pub fn receive_for<U: Transport>(
        &mut self,
        output: &mut Sender<'_, U>,
    ) -> Option<Message<'q, T>> {
        if self.0.inbox.is_empty() {
            return None;
        }
        let has_room = output.has_room();
        self.0.inbox.ignore_arrivals.set(!has_room);
        if has_room { self.receive() } else { None }
    }

    /// While paused, it yields no messages, and the thread may sleep though some are waiting. Once
    /// they fill the ring, a reliable peer has to wait too.
    #[inline]
    pub fn set_paused(&mut self, paused: bool) {
        self.0.inbox.paused.set(paused);
    }
}

/// A send from a peer, or the notice of its write with an immediate.
///
/// Its buffer goes back to the NIC after the handler has returned or, if it was made the
/// [`Source`](super::Source) of a request on any of this thread's queue pairs, once that has
/// completed. It cannot be touched in between:
///
/// ```compile_fail,E0382
/// # use device_rt::rdma::{Message, Sender};
/// fn late(tx: &mut Sender, mut message: Message) {
///     tx.send(message).post().unwrap();
///     message.bytes_mut().fill(0);
/// }
/// ```
pub struct Message<'q, T = Reliable> {
    pub(super) bytes: &'q mut [u8],
    pub(super) info: &'q BufferInfo,
    pub(super) key: MemoryKey,
    transport: PhantomData<T>,
}

impl<T> Message<'_, T> {
    /// What was sent; nothing for a write.
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.bytes
    }

    /// The same, to change before sending it on.
    #[inline]
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        self.bytes
    }

    /// The immediate value, if the peer gave one.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        matches!(
            self.info.opcode.get(),
            Opcode::RECEIVED_WITH_IMMEDIATE | Opcode::WRITE_WITH_IMMEDIATE_RECEIVED
        )
        .then(|| self.info.immediate.get())
    }

    /// If this is the notice of a write, how many bytes that wrote.
    #[inline]
    pub fn written(&self) -> Option<usize> {
        (self.info.opcode.get() == Opcode::WRITE_WITH_IMMEDIATE_RECEIVED)
            .then(|| self.info.len.get() as usize)
    }

    /// The number that the host gave the receiving queue pair.
    #[inline]
    pub fn user_index(&self) -> u32 {
        self.info.user_index.get()
    }
}

impl Message<'_, Datagram> {
    /// The queue pair that sent it.
    #[inline]
    pub fn source(&self) -> QueueNumber {
        self.info.source.get()
    }
}
