//! Message streams, which carry a device program's printed text. The device sends the text on a
//! queue pair, which it finds through a descriptor in its heap.

use std::ffi::c_int;
use std::io::PipeWriter;

use flexio_sys::*;
use libc::{FILE, pthread_t};

use super::entry_points::{STREAM_CLOSE, STREAM_LEVEL, STREAM_OPEN};
use super::placement::LOG_BLOCK;
use super::pointer::KeptFile;
use super::{Handle, Library, Ptr};
use crate::ids::ProcessId;
use crate::keys::{Backing, Key, KeyNumber};
use crate::nic::rdma::{HostPeer, QpId, QpSpec, Receives, Transport};
use crate::nic::{Arming, CqId, CqSpec, Moderation, Ring};
use crate::refusal::{Refusal, Result, require};

const DEFAULT_STREAM: u8 = 0;
/// To the device, this number means every stream.
const BROADCAST: u8 = 255;
/// Log2 of the depth of the send queue and of its CQ.
const LOG_DEPTH: u8 = 6;
/// Log2 of the size of a chunk: the buffer that each WQE has for its text.
const LOG_CHUNK: u8 = 9;
const RING_SIZE: usize = 1 << (LOG_DEPTH + LOG_BLOCK);
const CHUNKS_SIZE: usize = 1 << (LOG_DEPTH + LOG_CHUNK);
const DESCRIPTOR_SIZE: usize = 120;
/// The sizes of a stream's heap blocks. First is the descriptor, and then the blocks that it points
/// to, in the order of its fields: the send ring, the chunks, the CQ's record and ring, and four
/// areas for the device's own use.
const BLOCKS: [usize; 9] = [
    DESCRIPTOR_SIZE,
    RING_SIZE,
    CHUNKS_SIZE,
    8,
    RING_SIZE,
    64,
    60,
    8192,
    80,
];
/// A flag in the result of the device function that closes a stream.
const LOCK_WAS_HELD: u64 = 1 << 63;

slotmap::new_key_type! {
    pub(super) struct StreamId;
}

pub(super) struct MessageStream {
    process: ProcessId,
    /// The stream's id on the device.
    number: u8,
    blocks: [u64; BLOCKS.len()],
    key: KeyNumber,
    cq: CqId,
    qp: QpId,
    /// Dropping this ends the idle thread that `flexio_msg_stream_create` gave the program.
    waiter_pipe: Option<PipeWriter>,
}

/// The text that libflexio prints for a message: it overwrites the last byte with NUL, and prints
/// up to the first NUL.
fn text_of(message: &[u8]) -> &[u8] {
    let text = message.split_last().map_or(message, |(_, text)| text);
    text.split(|&byte| byte == 0).next().unwrap_or_default()
}

fn check_level(level: u8) -> Result<u8> {
    require!(
        level != FLEXIO_MSG_DEV_ALWAYS_PRINT && level <= FLEXIO_MSG_DEV_DEBUG,
        "a stream's level is 0, or from 2 (errors) to 5 (debug), and not {level}"
    );
    Ok(level)
}

impl Library {
    pub(crate) fn flexio_msg_stream_create(
        &mut self,
        process: Ptr<flexio_process>,
        attr: Ptr<flexio_msg_stream_attr>,
        file: Ptr<FILE>,
        thread: Ptr<pthread_t>,
        out: Ptr<*mut flexio_msg_stream>,
    ) -> Result {
        out.require()?
            .write_handle(self.create_stream(process, attr, file, thread)?)
    }

    fn create_stream(
        &mut self,
        process: Ptr<flexio_process>,
        attr: Ptr<flexio_msg_stream_attr>,
        file: Ptr<FILE>,
        thread: Ptr<pthread_t>,
    ) -> Result<Handle> {
        let (owner, attr, file) = (self.process(process)?, attr.read()?, file.keep()?);
        let (size, mode) = (attr.data_bsize, attr.sync_mode);
        require!(
            size.is_power_of_two() && size >= 1 << LOG_CHUNK,
            "data_bsize is {size}, and must be a power of two of at least 512"
        );
        require!(
            mode != FLEXIO_MSG_DEV_SYNC_MODE_TRACER,
            "the simulator does not have FLEXIO_MSG_DEV_SYNC_MODE_TRACER"
        );
        require!(
            mode <= FLEXIO_MSG_DEV_SYNC_MODE_BATCH,
            "{mode} is no mode of a stream"
        );
        let number = (0..BROADCAST).find(|&number| self.find_stream(owner, number).is_none());
        let number = number
            .ok_or_else(|| Refusal::new(format!("a process has at most {BROADCAST} streams")))?;
        // Programs written before streams had levels leave the default stream's level unset.
        let level = match (number, check_level(attr.level)) {
            (DEFAULT_STREAM, Ok(FLEXIO_MSG_DEV_NO_PRINT) | Err(_)) => FLEXIO_MSG_DEV_INFO,
            (_, level) => level?,
        };

        let mut stream = self.build_stream(owner, number, file)?;
        if let Err(refusal) = self.open_stream(&mut stream, level, thread) {
            self.release_stream(stream);
            return Err(refusal);
        }
        let id = self.streams.insert(stream);
        Ok(self.create::<flexio_msg_stream>(id, &[process.into()]))
    }

    fn find_stream(&self, process: ProcessId, number: u8) -> Option<Handle> {
        self.objects.find::<flexio_msg_stream>(|&id| {
            (self.streams[id].process, self.streams[id].number) == (process, number)
        })
    }

    fn build_stream(
        &mut self,
        process: ProcessId,
        number: u8,
        file: KeptFile,
    ) -> Result<MessageStream> {
        let (_, pd) = self.machine.rtos.processes[process].windows[0];
        let blocks = self.machine.kernel().allocate_zeroed(process, BLOCKS)?;
        let [_, send_ring, chunks, record, cq_ring, ..] = blocks;
        for cqe in (cq_ring..cq_ring + RING_SIZE as u64).step_by(64) {
            self.machine.kernel().initialise(process, cqe + 63, &[1]);
        }
        let key = self.machine.board.create_key(Key {
            pd,
            start: chunks,
            len: CHUNKS_SIZE as u64,
            access: IBV_ACCESS_LOCAL_WRITE,
            backing: Backing::Heap(process),
        });
        let ring = |address| Ring {
            address,
            log_depth: LOG_DEPTH,
            log_stride: LOG_BLOCK,
        };
        let mut nic = self.machine.pipeline();
        let cq = CqSpec {
            process,
            device: pd.device,
            ring: ring(cq_ring),
            record,
            thread: None,
            account: Default::default(),
            compression: None,
            is_collapsed: false,
            ignores_overrun: false,
        };
        let cq = nic.create_cq(cq, Arming::Unarmed, Moderation::default())?;
        let qp = nic.create_qp(QpSpec {
            isolate_vl_tc: false,
            process,
            pd,
            transport: Transport::Reliable,
            user_index: 0,
            send_ring: Some(ring(send_ring)),
            send_cq: Some(cq),
            receives: Receives::Nowhere,
            receive_cq: None,
            record: None,
        })?;
        let peer = HostPeer {
            buffer_size: 1 << LOG_CHUNK,
            on_message: Box::new(move |message| file.write(text_of(message))),
        };
        nic.connect_to_host_peer(qp, peer);
        Ok(MessageStream {
            process,
            number,
            blocks,
            key,
            cq,
            qp,
            waiter_pipe: None,
        })
    }

    fn open_stream(
        &mut self,
        stream: &mut MessageStream,
        level: u8,
        thread: Ptr<pthread_t>,
    ) -> Result {
        let (nic, [descriptor, areas @ ..]) = (&self.machine.nic, stream.blocks);
        let qp = &nic.rdma.qps[stream.qp];
        let numbers = [
            qp.number,
            nic.cqs[stream.cq].number,
            stream.key.0,
            nic.devices[qp.spec.pd.device].id.into(),
        ];
        // The other fields stay zero, which selects the synchronous mode over a reliable
        // connection.
        let fields: [(u64, &[u8]); 4] = [
            (0, &numbers.map(u32::to_le_bytes).concat()),
            (16, &[LOG_DEPTH, LOG_DEPTH, LOG_CHUNK]),
            (25, &[stream.number, level]),
            (40, &areas.map(u64::to_le_bytes).concat()),
        ];
        for (offset, bytes) in fields {
            self.machine
                .kernel()
                .initialise(stream.process, descriptor + offset, bytes);
        }
        let result = self.call_entry_point(stream.process, &STREAM_OPEN, descriptor)?;
        require!(result == 0, "the device refuses the stream: {result:#x}");
        match thread.non_null().map(Ptr::start_waiter).transpose() {
            Ok(waiter_pipe) => stream.waiter_pipe = waiter_pipe,
            Err(error) => {
                self.call_entry_point(stream.process, &STREAM_CLOSE, stream.number.into())?;
                return Err(Refusal::new(format!("cannot start a thread: {error}")));
            }
        }
        Ok(())
    }

    fn release_stream(&mut self, stream: MessageStream) {
        self.machine.pipeline().destroy_qp(stream.qp);
        self.machine.pipeline().destroy_cq(stream.cq);
        self.machine.board.keys.remove(stream.key);
        for block in stream.blocks {
            self.machine.board.memories[stream.process].free(block);
        }
    }

    pub(crate) fn flexio_msg_stream_destroy(&mut self, stream: Ptr<flexio_msg_stream>) -> Result {
        let Some(stream) = stream.non_null() else {
            return Ok(());
        };
        self.get(stream)?;
        self.destroy_stream(stream.into())
    }

    fn destroy_stream(&mut self, handle: Handle) -> Result {
        let id = self.lookup::<flexio_msg_stream>(handle)?;
        let MessageStream {
            process, number, ..
        } = self.streams[id];
        let threads = &self.machine.rtos.threads;
        let handler = self
            .objects
            .find::<flexio_event_handler>(|&(thread, _)| threads[thread].process == process);
        if handler.is_some() {
            return Err(self.still_in_use("flexio_msg_stream", "flexio_event_handler"));
        }
        let closed = match self.machine.rtos.processes[process].is_dead() {
            true => Ok(0),
            false => self.call_entry_point(process, &STREAM_CLOSE, number.into()),
        };
        self.objects.remove(handle);
        if let Some(stream) = self.streams.remove(id) {
            self.release_stream(stream);
        }
        if closed? & LOCK_WAS_HELD != 0 {
            self.print_stderr(format!(
                "stream {number} is closed while a thread holds one of its locks"
            ));
        }
        Ok(())
    }

    /// Every stream is synchronous, so none holds text back.
    pub(crate) fn flexio_msg_stream_flush(&mut self, stream: Ptr<flexio_msg_stream>) -> Result {
        self.get(stream).map(drop)
    }

    pub(crate) fn flexio_msg_stream_get_id(
        &mut self,
        stream: Ptr<flexio_msg_stream>,
    ) -> Result<c_int> {
        self.get(stream).map(|id| self.streams[id].number.into())
    }

    pub(crate) fn flexio_msg_stream_level_set(
        &mut self,
        stream: Ptr<flexio_msg_stream>,
        level: u8,
    ) -> Result {
        let id = self.get(stream)?;
        let MessageStream {
            process, number, ..
        } = self.streams[id];
        let argument = u16::from_le_bytes([number, check_level(level)?]);
        let result = self.call_entry_point(process, &STREAM_LEVEL, argument.into())?;
        require!(result == 0, "the device knows no stream {number}");
        Ok(())
    }

    fn default_stream(&mut self, process: Ptr<flexio_process>) -> Result<Option<Handle>> {
        let process = self.process(process)?;
        Ok(self.find_stream(process, DEFAULT_STREAM))
    }

    pub(crate) fn flexio_log_dev_init(
        &mut self,
        process: Ptr<flexio_process>,
        attr: Ptr<flexio_msg_stream_attr>,
        file: Ptr<FILE>,
        thread: Ptr<pthread_t>,
    ) -> Result {
        require!(
            self.default_stream(process)?.is_none(),
            "the process has its default stream already"
        );
        self.create_stream(process, attr, file, thread).map(drop)
    }

    pub(crate) fn flexio_log_dev_flush(&mut self, process: Ptr<flexio_process>) -> Result {
        require!(
            self.default_stream(process)?.is_some(),
            "the process has no default stream"
        );
        Ok(())
    }

    pub(crate) fn flexio_log_dev_destroy(&mut self, process: Ptr<flexio_process>) -> Result {
        self.default_stream(process)?
            .map_or(Ok(()), |stream| self.destroy_stream(stream))
    }
}
