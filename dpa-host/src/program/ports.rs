//! The queues behind a thread's port parameters.

use dpa_abi::descriptor::{self, PORT_SEND_OFFSET};
use dpa_abi::manifest::Kind;
use dpa_image::manifest::Parameter;
use zerocopy::IntoBytes;

use super::block::Block;
use crate::error::require;
use crate::objects::Queue;
use crate::port::{Domains, Placement};
use crate::{
    CompletionQueue, CqConfig, DeviceAddress, DmaBuf, EventHandler, Footprint, HeapBuffer,
    HostBuffer, MemoryKey, PortConfig, ReceiveQueue, Result, SendQueue,
};

/// What the user asked for one parameter.
pub(super) struct Request {
    pub(super) parameter: Parameter,
    pub(super) configs: Vec<PortConfig>,
    /// How many frames a pool holds; 0 for any other port.
    pub(super) pool_len: usize,
    /// Where the buffers of a queue in a dma-buf go.
    pub(super) dma_buf: Option<DmaBuf>,
}

impl Request {
    fn receives(&self) -> bool {
        !self.parameter.is(Kind::SEND_QUEUE) && !self.parameter.is(Kind::DMA_BUF_SEND_QUEUE)
    }

    fn sends(&self) -> bool {
        let only_receive = [Kind::RECEIVE_QUEUE, Kind::POOL, Kind::DMA_BUF_RECEIVE_QUEUE];
        !only_receive.into_iter().any(|kind| self.parameter.is(kind))
    }

    fn host_bytes(&self) -> usize {
        let queues = usize::from(self.receives()) + usize::from(self.sends());
        let in_host = self.configs.iter().filter(|config| config.in_host_memory);
        let bytes = in_host.map(|config| config.buffer_bytes(self.pool_len));
        queues * bytes.sum::<usize>()
    }

    /// What [`Ports::create`] allocates for it.
    fn footprint(&self) -> Footprint {
        let (parameter, mut all) = (&self.parameter, Footprint::host(self.host_bytes()));
        for config in &self.configs {
            let buffers = (!config.in_host_memory).then(|| config.buffer_bytes(self.pool_len));
            let each_queue =
                CompletionQueue::footprint(cq_depth(config)) + Footprint::heap(buffers);
            if self.receives() {
                all =
                    all + each_queue.clone() + ReceiveQueue::footprint(config.depth, self.pool_len);
            }
            if self.sends() {
                all = all + each_queue + SendQueue::footprint(config.depth);
            }
        }
        let records = match parameter {
            _ if parameter.is(Kind::POOL) => {
                self.configs.first().map(|it| it.depth + self.pool_len)
            }
            _ => parameter.is(Kind::PORTS).then_some(self.configs.len()),
        };
        all + Footprint::heap(records.map(|count| count.saturating_mul(parameter.stride)))
    }
}

impl Footprint {
    /// The queues and buffers of one thread's port parameter, with one of `configs` for each port.
    /// `pool_len` is how many frames a `Pool` holds, and counts for no other parameter.
    pub fn of_ports(
        parameter: &Parameter,
        configs: &[PortConfig],
        pool_len: usize,
    ) -> Result<Self> {
        let kinds = [
            Kind::PORT,
            Kind::PORTS,
            Kind::RECEIVE_QUEUE,
            Kind::SEND_QUEUE,
            Kind::POOL,
        ];
        require!(
            kinds.into_iter().any(|kind| parameter.is(kind)),
            WrongType,
            "`{parameter}` is no port"
        );
        let is_pool = parameter.is(Kind::POOL);
        configs.iter().try_for_each(|config| match is_pool {
            true => config.validate_pool(pool_len),
            false => config.validate(),
        })?;
        let request = Request {
            parameter: parameter.clone(),
            configs: configs.to_vec(),
            pool_len: if is_pool { pool_len } else { 0 },
            dma_buf: None,
        };
        Ok(request.footprint())
    }
}

/// Twice the ring's depth, so that no order of freeing entries and reposting overruns the CQ.
fn cq_depth(config: &PortConfig) -> usize {
    2 * config.depth
}

/// A thread's queues, each with its parameter's name.
#[derive(Default)]
pub(super) struct Ports {
    pub(super) receive: Vec<(String, ReceiveQueue)>,
    pub(super) send: Vec<(String, SendQueue)>,
    pub(super) slots: Vec<Slot>,
}

/// Where the runtime keeps one port. In an image of format 1, the host reads its counters there.
pub(super) struct Slot {
    pub(super) address: DeviceAddress,
    receives: bool,
    sends: bool,
}

/// How many frames a thread's ports have dealt with since it started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct FrameCounts {
    /// Frames taken from its receive rings, including any that were too long for a buffer.
    pub received: u64,
    /// Frames put on its send rings.
    pub sent: u64,
}

impl Slot {
    const RECEIVED: usize = size_of::<descriptor::ReceiveQueue>() / 8;

    fn sent_word(&self) -> usize {
        (if self.receives { PORT_SEND_OFFSET } else { 0 } + size_of::<descriptor::SendQueue>()) / 8
    }

    /// How many words from the slot's start hold its counters.
    pub(super) fn words(&self) -> usize {
        if self.sends {
            self.sent_word() + 2
        } else {
            Self::RECEIVED + 1
        }
    }

    pub(super) fn count(&self, words: &[u64], counts: &mut FrameCounts) {
        if self.receives {
            counts.received += words[Self::RECEIVED];
        }
        if self.sends {
            counts.sent += words[self.sent_word()].saturating_sub(words[self.sent_word() + 1]);
        }
    }
}

impl Ports {
    /// Makes the queues and describes them in `block`. Also gives the key of the packet buffers in
    /// host memory, if there are any.
    pub(super) fn create(
        handler: &EventHandler,
        requests: &[Request],
        block: &mut Block,
        block_address: DeviceAddress,
    ) -> Result<(Self, Option<MemoryKey>)> {
        let process = handler.process();
        let host_bytes = requests.iter().map(Request::host_bytes).sum();
        let host = (host_bytes != 0)
            .then(|| HostBuffer::zeroed(process, host_bytes))
            .transpose()?;
        let mut placement = Placement::within(host);
        let mut ports = Self::default();
        let domains = Domains::of(
            process,
            requests.iter().flat_map(|request| &request.configs),
        );
        for request in requests {
            let parameter = &request.parameter;
            let mut slots = request
                .configs
                .iter()
                .map(|config| ports.add(handler, request, config, &mut placement, &domains));
            let mut first = block_address.offset(parameter.offset);
            if parameter.is(Kind::PORTS) {
                let mut array = Block::bare(request.configs.len() * parameter.stride);
                for (index, slot) in slots.enumerate() {
                    array.put(index * parameter.stride, &slot?)?;
                }
                let memory = HeapBuffer::from_slice(process, &array.to_bytes())?;
                handler.keep([memory.keep()]);
                first = memory.address();
                let slice = descriptor::Slice {
                    address: memory.address(),
                    len: request.configs.len() as u64,
                };
                block.fill(parameter, slice.as_bytes())?;
            } else {
                slots.try_for_each(|slot| block.fill(parameter, &slot?))?;
            }
            ports
                .slots
                .extend((0..request.configs.len()).map(|index| Slot {
                    address: first.offset(index * parameter.stride),
                    receives: request.receives(),
                    sends: request.sends(),
                }));
        }
        Ok((ports, placement.host.as_ref().map(HostBuffer::key)))
    }

    pub(super) fn keep(&self) -> impl Iterator<Item = Queue> {
        let receive = self.receive.iter().map(|(_, queue)| queue.keep());
        receive.chain(self.send.iter().map(|(_, queue)| queue.keep()))
    }

    /// Makes one port, and gives the descriptors that go at the start of its slot.
    fn add(
        &mut self,
        handler: &EventHandler,
        request: &Request,
        config: &PortConfig,
        placement: &mut Placement,
        domains: &Domains,
    ) -> Result<Vec<u8>> {
        let cq = |compression| {
            let config = CqConfig {
                compression,
                route: config.route.clone(),
                ..CqConfig::new(cq_depth(config), Some(handler))
            };
            CompletionQueue::new(handler.process(), &config)
        };
        let name = &request.parameter.name;
        let mut own = request.dma_buf.clone().map(Placement::in_dma_buf);
        let placement = own.as_mut().unwrap_or(placement);
        let mut slot = Vec::new();
        if request.receives() {
            let cq = cq(config.compression)?;
            let queue = ReceiveQueue::placed(&cq, config, request.pool_len, placement)?;
            if request.parameter.is(Kind::POOL) {
                let pool = queue.attach_pool(handler, request.parameter.stride)?;
                slot.extend(pool.as_bytes());
            }
            slot.extend(queue.attach(handler, domains)?.as_bytes());
            self.receive.push((name.clone(), queue));
        }
        if request.sends() {
            let queue = SendQueue::placed(&cq(None)?, config, placement)?;
            slot.resize(
                if request.receives() {
                    PORT_SEND_OFFSET
                } else {
                    0
                },
                0,
            );
            slot.extend(queue.attach(handler, domains)?.as_bytes());
            self.send.push((name.clone(), queue));
        }
        Ok(slot)
    }
}
