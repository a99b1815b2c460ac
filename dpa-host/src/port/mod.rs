//! Ethernet queues with their buffers and their steering.

mod buffers;
mod receive;
mod send;

use dpa_abi::cqe::MiniFormat;
use dpa_abi::descriptor::{MAX_POOL_BUFFERS, MAX_WQE_BLOCKS};

pub use buffers::PacketBuffers;
pub(crate) use buffers::Placement;
pub use receive::ReceiveQueue;
pub use send::SendQueue;

use crate::error::{require, require_within};
use crate::objects::work_queue::{MAX_DEPTH, log_depth};
use crate::{DmaBuf, Result, Route, SwitchRules};

/// The protection domains of one thread's ports, each represented by one of its routes. The first is
/// the process's. Descriptors name a domain by its index here.
pub(crate) struct Domains(Vec<Route>);

impl Domains {
    pub(crate) fn of<'a>(
        process: &crate::Process,
        ports: impl Iterator<Item = &'a PortConfig>,
    ) -> Self {
        let mut routes = vec![Route::home(process)];
        for route in ports.flat_map(|config| &config.route) {
            if routes.iter().all(|known| known.domain() != route.domain()) {
                routes.push(route.clone());
            }
        }
        Self(routes)
    }

    fn describe(&self, buffers: &PacketBuffers) -> dpa_abi::descriptor::Buffers {
        let place = self
            .0
            .iter()
            .position(|route| route.domain() == buffers.descriptor.domain);
        let domain = place.expect("every port's route is listed") as u32;
        dpa_abi::descriptor::Buffers {
            domain,
            ..buffers.descriptor
        }
    }
}

/// How to make a port, or either half of one.
///
/// ```
/// let mut jumbo = dpa_host::PortConfig::default();
/// jumbo.max_frame = 9018;
/// ```
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct PortConfig {
    /// How many frames each ring holds: a power of two from 4 to 32768. By default 256. An idle port may
    /// keep an eighth of its buffers, so leave that much spare for the largest burst.
    pub depth: usize,
    /// The longest frame, without its FCS, up to 65535. By default 2048. The NIC drops longer ones.
    /// On a card, the network interface's MTU must allow them too.
    pub max_frame: usize,
    /// The room before each received frame for pushing headers: a multiple of 64, up to 4096. By
    /// default 64.
    pub headroom: usize,
    /// Lets the NIC compress receive completions. Off by default.
    pub compression: Option<MiniFormat>,
    /// Has the NIC take the outer VLAN tag out of received frames. Off by default. A compressed
    /// completion does not say what the tag was.
    pub strip_vlan: bool,
    /// Puts the packet buffers in host memory instead of the DPA's. The handler needs no change.
    /// One that also takes a window needs a card that has two.
    pub in_host_memory: bool,
    /// On the Arm cores, has the card's switch pass what is sent back to them instead of to the
    /// wire. Elsewhere it changes nothing. Off by default.
    pub loopback: bool,
    /// Whether the send queue gets rules in the card's switch. By default, if it needs them.
    pub switch_rules: SwitchRules,
    /// The device and the outbox; by default [`Route::home`].
    pub route: Option<Route>,
}

impl Default for PortConfig {
    fn default() -> Self {
        Self {
            depth: 256,
            max_frame: 2048,
            headroom: 64,
            compression: None,
            strip_vlan: false,
            in_host_memory: false,
            loopback: false,
            switch_rules: SwitchRules::Auto,
            route: None,
        }
    }
}

impl PortConfig {
    /// Refuses what is past a limit, before anything is allocated.
    pub fn validate(&self) -> Result<()> {
        let Self {
            depth,
            max_frame,
            headroom,
            ..
        } = *self;
        log_depth("ring", "depth", depth, MAX_WQE_BLOCKS..=MAX_DEPTH)?;
        require_within!(
            "max_frame",
            max_frame,
            1..=65535,
            "the longest frame is from 1 to 65535 bytes, not {max_frame}"
        );
        let rule = "headroom is a multiple of 64 up to 4096";
        require_within!("headroom", headroom, 0..=4096, "{rule}, not {headroom}");
        require!(headroom.is_multiple_of(64), "{rule}, not {headroom}");
        Ok(())
    }

    /// As [`validate`](Self::validate), for a [pool](crate::ThreadBuilder::pool) of `len` frames.
    pub fn validate_pool(&self, len: usize) -> Result<()> {
        self.validate()?;
        let (depth, most) = (self.depth, MAX_POOL_BUFFERS - self.depth);
        require_within!(
            "len",
            len,
            1..=most,
            "a pool with a ring of {depth} holds from 1 to {most} frames, not {len}"
        );
        Ok(())
    }

    /// How many bytes of a [dma-buf](crate::ThreadBuilder::dma_buf_queue) one queue takes. It has
    /// `depth` equal buffers: the headroom, and then `max_frame` rounded up to a multiple of 64.
    pub fn dma_buf_len(&self) -> Result<usize> {
        self.validate().map(|()| self.buffer_bytes(0))
    }

    /// The part of `memory` that the buffers of one queue take.
    pub(crate) fn fit_into(&self, memory: &DmaBuf) -> Result<DmaBuf> {
        let (needed, len, address) = (self.dma_buf_len()?, memory.len(), memory.address());
        require!(
            !self.in_host_memory,
            "buffers in a dma-buf cannot also be `in_host_memory`"
        );
        require!(
            len >= needed && address.is_multiple_of(64),
            "the queue's buffers take {needed} bytes at a multiple of 64, but the dma-buf range is {len} bytes at {address:#x}"
        );
        memory.slice(0, needed)
    }

    fn capacity(&self) -> usize {
        self.max_frame.next_multiple_of(64)
    }

    fn stride(&self) -> usize {
        self.headroom + self.capacity()
    }

    /// The memory that the buffers of one queue take, with `pool_len` more buffers than ring entries.
    pub(crate) fn buffer_bytes(&self, pool_len: usize) -> usize {
        (self.depth + pool_len) * self.stride()
    }
}
