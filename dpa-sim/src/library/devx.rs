//! DevX, the interface for raw firmware commands, and its objects: capabilities, RSS, flow
//! counters, and the objects that libflexio itself makes.

use std::ffi::c_void;

use flexio_sys::*;
use rustc_hash::FxHashMap;

use super::{Handle, Library, Ptr};
use crate::nic::rss::{RqtId, Selector, Tir, TirId};
use crate::nic::{CounterId, RqId};
use crate::refusal::{Refusal, Result, require};

const QUERY_HCA_CAP: u32 = 0x0100;
const ALLOC_TRANSPORT_DOMAIN: u32 = 0x0816;
const CREATE_TIR: u32 = 0x0900;
const CREATE_RQT: u32 = 0x0916;
const MODIFY_RQT: u32 = 0x0917;
const ALLOC_FLOW_COUNTER: u32 = 0x0939;
const QUERY_FLOW_COUNTER: u32 = 0x093b;

/// The size of a command's header and context. An RQ table's entries start here, and a `CREATE_TIR`
/// command ends here.
const CONTEXT_END: usize = 272;
const LOG_MAX_RQT_SIZE: u8 = 11;

#[derive(Clone, Copy, Debug)]
pub(super) struct Devx {
    pub(super) device: usize,
    number: u32,
    pub(super) kind: Kind,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Kind {
    /// The TIR that libflexio makes for a receive queue.
    QueueTir(RqId),
    /// The CQ or the RQ itself. The simulator has no command for either.
    Queue,
    TransportDomain,
    /// An RQ table, with its maximum number of entries.
    Rqt(RqtId, u32),
    Tir(TirId),
    Counter(CounterId),
}

impl Devx {
    pub(super) fn of_queue(rq: RqId, library: &Library) -> Self {
        let device = library.machine.nic.rqs[rq].spec.receives.pd.device;
        Self {
            device,
            number: 0,
            kind: Kind::QueueTir(rq),
        }
    }

    pub(super) fn counter(self) -> Result<CounterId> {
        match self.kind {
            Kind::Counter(counter) => Ok(counter),
            _ => Err(Refusal::new("the object is no flow counter")),
        }
    }
}

/// A command's input, and the room for its output.
struct Command {
    input: Vec<u8>,
    output: Ptr<c_void>,
    output_len: usize,
}

impl Command {
    fn new(
        input: Ptr<c_void>,
        input_len: usize,
        output: Ptr<c_void>,
        output_len: usize,
    ) -> Result<Self> {
        let command = Self {
            input: input.bytes(input_len)?.to_vec(),
            output: output.require()?,
            output_len,
        };
        command.require_sizes(16, 16)?;
        Ok(command)
    }

    fn require_sizes(&self, input: usize, output: usize) -> Result {
        require!(
            self.input.len() >= input && self.output_len >= output,
            EREMOTEIO,
            "the command takes {input} bytes and gives {output}, not {} and {}",
            self.input.len(),
            self.output_len
        );
        Ok(())
    }

    /// The big-endian field of `len` bytes at offset `at` of the input.
    fn field(&self, at: usize, len: usize) -> u32 {
        self.input[at..at + len]
            .iter()
            .fold(0, |number, &byte| number << 8 | u32::from(byte))
    }

    fn opcode(&self) -> u32 {
        self.field(0, 2)
    }

    fn unknown(&self) -> Refusal {
        let message = format!(
            "the simulator has no command {:#06x} for this call",
            self.opcode()
        );
        Refusal::new(message).errno(libc::EOPNOTSUPP)
    }

    fn write_output(&self, len: usize, fields: &[(usize, &[u8])]) -> Result {
        self.require_sizes(0, len)?;
        let mut output = vec![0; len];
        for (at, bytes) in fields {
            output[*at..][..bytes.len()].copy_from_slice(bytes);
        }
        self.output.write_bytes(&output)
    }
}

impl Library {
    pub(super) fn next_devx_number(&mut self) -> u32 {
        self.devx_objects += 1;
        self.devx_objects
    }

    pub(crate) fn flexio_process_get_dumem_id(
        &mut self,
        process: Ptr<flexio_process>,
    ) -> Result<u32> {
        Ok(self.get(process)?.dumem)
    }

    pub(crate) fn flexio_cq_get_obj(&mut self, cq: Ptr<flexio_cq>) -> Result<Handle> {
        let device = self
            .get(cq)
            .map(|id| self.machine.nic.cqs[id].spec.device)?;
        Ok(self.object_of_queue(cq.into(), device))
    }

    pub(crate) fn flexio_rq_get_object(&mut self, rq: Ptr<flexio_rq>) -> Result<Handle> {
        let tir = self.get(rq)?.1;
        let device = self.lookup::<mlx5dv_devx_obj>(tir)?.device;
        Ok(self.object_of_queue(rq.into(), device))
    }

    /// The DevX object of a CQ or an RQ. It is made when first asked for, and destroyed with the
    /// queue.
    fn object_of_queue(&mut self, queue: Handle, device: usize) -> Handle {
        for child in self.devx_children(queue) {
            if let Ok(Devx {
                kind: Kind::Queue, ..
            }) = self.lookup::<mlx5dv_devx_obj>(child)
            {
                return child;
            }
        }
        let (number, kind) = (0, Kind::Queue);
        let object = self.create::<mlx5dv_devx_obj>(
            Devx {
                device,
                number,
                kind,
            },
            &[queue],
        );
        self.objects.set_owner(queue, object);
        object
    }

    pub(super) fn devx_children(&self, queue: Handle) -> Vec<Handle> {
        match self.objects.is_held(queue) {
            true => self.objects.children::<mlx5dv_devx_obj>(queue),
            false => Vec::new(),
        }
    }

    pub(crate) fn mlx5dv_devx_general_cmd(
        &mut self,
        context: Ptr<ibv_context>,
        input: Ptr<c_void>,
        input_len: usize,
        output: Ptr<c_void>,
        output_len: usize,
    ) -> Result {
        self.get(context)?;
        let (command, clock) = (
            Command::new(input, input_len, output, output_len)?,
            self.machine.board.nic_clock,
        );
        let timestamp_formats = if clock.is_real_time { 0x40 } else { 0x80 };
        match (command.opcode(), command.field(6, 2)) {
            (QUERY_HCA_CAP, 1) => command.write_output(
                4112,
                &[
                    (84, &[0x20, 0x10]),
                    (130, &[LOG_MAX_RQT_SIZE]),
                    (152, &[timestamp_formats]),
                    (172, &clock.khz.to_be_bytes()),
                ],
            ),
            (QUERY_HCA_CAP, 3) => command.write_output(4112, &[(18, &[LOG_MAX_RQT_SIZE, 0x20])]),
            _ => Err(command.unknown()),
        }
    }

    pub(crate) fn mlx5dv_devx_obj_create(
        &mut self,
        context: Ptr<ibv_context>,
        input: Ptr<c_void>,
        input_len: usize,
        output: Ptr<c_void>,
        output_len: usize,
    ) -> Result<Handle> {
        let (device, command) = (
            self.get(context)?,
            Command::new(input, input_len, output, output_len)?,
        );
        let (kind, mut parents) = match command.opcode() {
            ALLOC_TRANSPORT_DOMAIN => (Kind::TransportDomain, Vec::new()),
            ALLOC_FLOW_COUNTER => (
                Kind::Counter(self.machine.nic.steering.counters.insert([0; 2])),
                Vec::new(),
            ),
            CREATE_RQT => {
                command.require_sizes(CONTEXT_END, 0)?;
                let max_size = command.field(54, 2);
                require!(
                    max_size <= 1 << LOG_MAX_RQT_SIZE,
                    EREMOTEIO,
                    "a table has at most 2^{LOG_MAX_RQT_SIZE} entries"
                );
                let (queues, parents) = self.rqt_entries(device, &command, max_size)?;
                (
                    Kind::Rqt(
                        self.machine.nic.steering.queue_tables.insert(queues),
                        max_size,
                    ),
                    parents,
                )
            }
            CREATE_TIR => self.create_tir(device, &command)?,
            _ => return Err(command.unknown()),
        };
        let number = self.next_devx_number();
        command.write_output(16, &[(8, &number.to_be_bytes())])?;
        parents.push(context.into());
        Ok(self.create::<mlx5dv_devx_obj>(
            Devx {
                device,
                number,
                kind,
            },
            &parents,
        ))
    }

    /// The queues that a command lists, and their handles.
    fn rqt_entries(
        &mut self,
        device: usize,
        command: &Command,
        max_size: u32,
    ) -> Result<(Vec<RqId>, Vec<Handle>)> {
        command.require_sizes(CONTEXT_END, 0)?;
        let count = command.field(58, 2);
        require!(
            count.is_power_of_two() && count <= max_size,
            EREMOTEIO,
            "a table's size is a power of two up to {max_size}, not {count}"
        );
        command.require_sizes(CONTEXT_END + 4 * count as usize, 0)?;
        let (mut queues, mut handles) = (Vec::new(), FxHashMap::default());
        for entry in 0..count as usize {
            let number = command.field(CONTEXT_END + 4 * entry + 1, 3);
            let unknown =
                || Refusal::new(format!("the device has no RQ {number:#x}")).errno(libc::EREMOTEIO);
            let rq = self
                .machine
                .nic
                .rq_by_number(device, number)
                .ok_or_else(unknown)?;
            handles
                .entry(rq)
                .or_insert_with(|| self.objects.find::<flexio_rq>(|data| data.0 == rq));
            queues.push(rq);
        }
        Ok((queues, handles.into_values().flatten().collect()))
    }

    fn create_tir(&mut self, device: usize, command: &Command) -> Result<(Kind, Vec<Handle>)> {
        command.require_sizes(CONTEXT_END, 0)?;
        let (function, word) = (command.input[68] >> 4, command.field(112, 4));
        require!(
            command.input[36] == 0x10
                && matches!(function, 0 | 2)
                && word & 0x3fff_fff0 == 0
                && command.field(116, 4) == 0,
            EOPNOTSUPP,
            "the simulator's TIRs go through a table, by the Toeplitz hash of outer addresses and ports or by none"
        );
        let mut numbered = |at| {
            let number = command.field(at, 3);
            let handle = self
                .objects
                .find::<mlx5dv_devx_obj>(|it| (it.device, it.number) == (device, number));
            handle.and_then(|handle| {
                Some((handle, self.lookup::<mlx5dv_devx_obj>(handle).ok()?.kind))
            })
        };
        let (Some((table, Kind::Rqt(id, _))), Some((domain, Kind::TransportDomain))) =
            (numbered(65), numbered(69))
        else {
            return Err(Refusal::new(
                "the TIR names no table or no transport domain of this device",
            )
            .errno(libc::EREMOTEIO));
        };
        let selector = Selector {
            is_ipv6: word >> 31 == 1,
            is_udp: word >> 30 & 1 == 1,
            fields: [1, 2, 4, 8].map(|bit| function != 0 && word & bit != 0),
            is_symmetric: command.input[64] & 0x80 != 0,
        };
        let tir = Tir::new(
            id,
            selector,
            &std::array::from_fn(|at| command.input[72 + at]),
        );
        Ok((
            Kind::Tir(self.machine.nic.steering.tirs.insert(tir)),
            vec![table, domain],
        ))
    }

    pub(crate) fn mlx5dv_devx_obj_modify(
        &mut self,
        pointer: Ptr<mlx5dv_devx_obj>,
        input: Ptr<c_void>,
        input_len: usize,
        output: Ptr<c_void>,
        output_len: usize,
    ) -> Result {
        let (object, command) = (
            self.get(pointer)?,
            Command::new(input, input_len, output, output_len)?,
        );
        let (MODIFY_RQT, Kind::Rqt(table, max_size)) = (command.opcode(), object.kind) else {
            return Err(command.unknown());
        };
        require!(
            command.field(9, 3) == object.number,
            "the command does not hold the object's number"
        );
        let (queues, mut parents) = self.rqt_entries(object.device, &command, max_size)?;
        require!(
            command.input[23] == 1,
            EREMOTEIO,
            "the command does not say that the entries change"
        );
        self.machine.nic.steering.queue_tables[table] = queues;
        parents.extend(self.objects.parent::<ibv_context>(pointer.into()));
        self.objects.reparent(pointer.into(), parents);
        command.write_output(16, &[])
    }

    pub(crate) fn mlx5dv_devx_obj_query(
        &mut self,
        object: Ptr<mlx5dv_devx_obj>,
        input: Ptr<c_void>,
        input_len: usize,
        output: Ptr<c_void>,
        output_len: usize,
    ) -> Result {
        let (object, command) = (
            self.get(object)?,
            Command::new(input, input_len, output, output_len)?,
        );
        let (QUERY_FLOW_COUNTER, Kind::Counter(counter)) = (command.opcode(), object.kind) else {
            return Err(command.unknown());
        };
        command.require_sizes(32, 32)?;
        require!(
            command.field(28, 4) == object.number,
            "the command does not hold the object's number"
        );
        let counts = &mut self.machine.nic.steering.counters[counter];
        command.write_output(32, &[(16, counts.map(u64::to_be_bytes).as_flattened())])?;
        if command.input[24] & 0x80 != 0 {
            *counts = [0; 2];
        }
        Ok(())
    }

    pub(crate) fn mlx5dv_devx_obj_destroy(&mut self, object: Ptr<mlx5dv_devx_obj>) -> Result {
        let kind = self.destroy_leaf(object)?.kind;
        let steering = &mut self.machine.nic.steering;
        match kind {
            Kind::Rqt(table, _) => _ = steering.queue_tables.remove(table),
            Kind::Tir(tir) => _ = steering.tirs.remove(tir),
            Kind::Counter(counter) => _ = steering.counters.remove(counter),
            Kind::QueueTir(_) | Kind::Queue | Kind::TransportDomain => {}
        }
        Ok(())
    }
}
