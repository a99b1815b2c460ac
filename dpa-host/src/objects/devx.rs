//! Firmware commands: capabilities, the objects of RSS, and flow counters.

use std::sync::{Arc, Mutex};

use flexio_sys::mlx5dv_devx_obj;

use super::handle::errno;
use super::work_queue::Rq;
use super::{Handle, owned};
use crate::{Device, Error, Result, lock};

/// The length of an RQT command before its entries, and of a whole TIR command.
const CONTEXT_END: usize = 272;

/// A command's input or output. Its numbers are big-endian.
struct Message(Vec<u8>);

impl Message {
    fn command(opcode: u16, len: usize) -> Self {
        Self(vec![0; len]).with(0, &opcode.to_be_bytes())
    }

    fn with(mut self, at: usize, bytes: &[u8]) -> Self {
        self.0[at..][..bytes.len()].copy_from_slice(bytes);
        self
    }

    fn number(&self, at: usize, len: usize) -> u64 {
        self.0[at..][..len]
            .iter()
            .fold(0, |number, &byte| number << 8 | u64::from(byte))
    }

    /// Adds the firmware's reason, which is in the output, to an error.
    fn explain(&self, error: Error) -> Error {
        match (self.0[0], self.number(4, 4)) {
            (0, _) => error,
            (status, syndrome) => Error::Unsupported(format!(
                "{error}: the firmware gives status {status:#x} and syndrome {syndrome:#x}"
            )),
        }
    }
}

/// Runs a command on a live context or object, and gives its output.
macro_rules! command {
    ($calls:expr, $function:ident($target:expr), $input:expr, $output_len:expr) => {{
        let (input, mut output): (Message, _) = ($input, Message(vec![0; $output_len]));
        let (calls, target) = ($calls, $target);
        let _guard = calls.lock();
        // SAFETY: the target is live, and each buffer comes with its length.
        let code = unsafe {
            (calls.api.$function)(
                target,
                input.0.as_ptr().cast(),
                input.0.len(),
                output.0.as_mut_ptr().cast(),
                output.0.len(),
            )
        };
        match errno(stringify!($function), code) {
            Ok(()) => Ok(output),
            Err(error) => Err(output.explain(error)),
        }
    }};
}

/// What the firmware says that a device can do.
pub(crate) struct Capabilities {
    pub(crate) frequency_khz: u32,
    /// Send timestamps are in real time. libflexio asks for no format, so they are in ticks unless the
    /// device has only real time.
    pub(crate) stamps_real_time: bool,
    pub(crate) cq_moderation: bool,
    pub(crate) cq_period_start_from_cqe: bool,
    pub(crate) longest_rss_table: usize,
}

impl Device {
    pub(crate) fn capabilities(&self) -> Result<Capabilities> {
        let query = |kind: u8| {
            let input = Message::command(0x0100, 16).with(7, &[kind]);
            command!(
                self.calls(),
                mlx5dv_devx_general_cmd(self.as_ptr()),
                input,
                4112
            )
        };
        let (general, ethernet) = (query(1)?, query(3)?);
        Ok(Capabilities {
            frequency_khz: general.number(172, 4) as u32,
            stamps_real_time: general.0[152] >> 6 == 1,
            cq_moderation: general.0[84] & 0x20 != 0,
            cq_period_start_from_cqe: general.0[85] & 0x10 != 0,
            longest_rss_table: 1 << (general.0[130] & 0x1f).min(ethernet.0[18] & 0x0f),
        })
    }
}

struct Object {
    handle: Handle<mlx5dv_devx_obj>,
    /// Big-endian, as in commands. Only a counter's number takes more than three bytes.
    number: [u8; 4],
    device: Device,
}

impl Object {
    fn new(device: &Device, input: &Message) -> Result<Self> {
        let mut output = Message(vec![0; 16]);
        let (to, len) = (output.0.as_mut_ptr().cast(), output.0.len());
        // SAFETY: the device is live and is kept, and each buffer comes with its length.
        let handle = unsafe {
            owned!(
                device.calls(),
                mlx5dv_devx_obj_create(
                    device.as_ptr(),
                    input.0.as_ptr().cast(),
                    input.0.len(),
                    to,
                    len
                ),
                mlx5dv_devx_obj_destroy
            )
        };
        Ok(Self {
            handle: handle.map_err(|error| output.explain(error))?,
            number: (output.number(8, 4) as u32).to_be_bytes(),
            device: device.clone(),
        })
    }
}

pub(crate) struct Counter(Object);

impl Counter {
    pub(crate) fn new(device: &Device) -> Result<Self> {
        Object::new(device, &Message::command(0x0939, 16)).map(Self)
    }

    /// Frames and bytes.
    pub(crate) fn read(&self) -> Result<[u64; 2]> {
        let (handle, input) = (
            &self.0.handle,
            Message::command(0x093b, 32).with(28, &self.0.number),
        );
        let output = command!(
            &handle.calls,
            mlx5dv_devx_obj_query(handle.as_ptr()),
            input,
            32
        )?;
        Ok([output.number(16, 8), output.number(24, 8)])
    }

    pub(crate) fn device(&self) -> &Device {
        &self.0.device
    }

    pub(super) fn as_ptr(&self) -> *mut mlx5dv_devx_obj {
        self.0.handle.as_ptr()
    }
}

/// An RQT: the table of receive queues that an RSS hash indexes, with the transport domain of its TIRs.
pub(crate) struct QueueTable {
    object: Object,
    entries: Mutex<Vec<Arc<Rq>>>,
    domain: Object,
}

impl QueueTable {
    /// There are a power of two of `entries`, all on one device.
    pub(crate) fn new(entries: Vec<Arc<Rq>>) -> Result<Self> {
        let device = entries[0].device();
        let domain = Object::new(device, &Message::command(0x0816, 16))?;
        let input = Self::command_with_entries(0x0916, &entries)
            .with(54, &(entries.len() as u16).to_be_bytes());
        Ok(Self {
            object: Object::new(device, &input)?,
            entries: Mutex::new(entries),
            domain,
        })
    }

    fn command_with_entries(opcode: u16, entries: &[Arc<Rq>]) -> Message {
        let mut input =
            Message::command(opcode, CONTEXT_END).with(58, &(entries.len() as u16).to_be_bytes());
        input.0.extend(
            entries
                .iter()
                .flat_map(|queue| queue.number().0.to_be_bytes()),
        );
        input
    }

    pub(crate) fn entries(&self) -> Vec<Arc<Rq>> {
        lock(&self.entries).clone()
    }

    /// Replaces every entry. The number of entries must stay the same.
    pub(crate) fn replace(&self, entries: Vec<Arc<Rq>>) -> Result<()> {
        let (mut held, handle) = (lock(&self.entries), &self.object.handle);
        let input = Self::command_with_entries(0x0917, &entries)
            .with(9, &self.object.number[1..])
            .with(23, &[1]);
        command!(
            &handle.calls,
            mlx5dv_devx_obj_modify(handle.as_ptr()),
            input,
            16
        )?;
        *held = entries;
        Ok(())
    }

    pub(crate) fn device(&self) -> &Device {
        &self.object.device
    }
}

/// The headers that a [`Tir`] hashes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HashFields {
    Nothing,
    Addresses { is_ipv6: bool },
    Ports { is_ipv6: bool, is_udp: bool },
}

/// A TIR: a steering destination that chooses among a table's queues by the Toeplitz hash.
pub(crate) struct Tir {
    object: Object,
    _table: Arc<QueueTable>,
}

impl Tir {
    pub(crate) fn new(
        table: &Arc<QueueTable>,
        fields: HashFields,
        key: &[u8; 40],
        is_symmetric: bool,
    ) -> Result<Self> {
        const THROUGH_TABLE: u8 = 0x10;
        const TOEPLITZ: u8 = 0x20;
        let selector = match fields {
            HashFields::Nothing => 0,
            HashFields::Addresses { is_ipv6 } => u32::from(is_ipv6) << 31 | 0b0011,
            HashFields::Ports { is_ipv6, is_udp } => {
                u32::from(is_ipv6) << 31 | u32::from(is_udp) << 30 | 0b1111
            }
        };
        let input = Message::command(0x0900, CONTEXT_END)
            .with(36, &[THROUGH_TABLE])
            .with(64, &[u8::from(is_symmetric) << 7])
            .with(65, &table.object.number[1..])
            .with(68, &[TOEPLITZ])
            .with(69, &table.domain.number[1..])
            .with(72, key)
            .with(112, &selector.to_be_bytes());
        Ok(Self {
            object: Object::new(table.device(), &input)?,
            _table: table.clone(),
        })
    }

    pub(crate) fn device(&self) -> &Device {
        &self.object.device
    }

    pub(super) fn as_ptr(&self) -> *mut mlx5dv_devx_obj {
        self.object.handle.as_ptr()
    }
}
