//! A queue pair, and its states as types.

use std::fmt;
use std::marker::PhantomData;
use std::net::Ipv6Addr;
use std::sync::Arc;

use dpa_abi::manifest::Need;
use dpa_abi::rdma::descriptor::phase;
use dpa_abi::rdma::wqe::AddressVector;
use flexio_sys::{
    FLEXIO_QP_STATE_ERR, FLEXIO_QP_STATE_INIT, FLEXIO_QP_STATE_RST, FLEXIO_QP_STATE_RTR,
    FLEXIO_QP_STATE_RTS, flexio_qp, flexio_qp_attr, flexio_qp_state, ibv_gid,
};

use super::cm::LinkAttributes;
use super::config::FIRST_SOURCE_PORT;
use super::members::{Member, Members};
use super::{
    Address, Connected, Datagram, Destination, Endpoint, Overrides, QueuePairConfig, Transport,
};
use crate::error::require;
use crate::program::{Sealed, Supply};
use crate::{DeviceAddress, Error, QueueNumber, Result, ThreadBuilder};

/// One end of an RDMA link, with the transport `T`, in the state `S`.
///
/// It belongs to one thread, which [takes it](ThreadBuilder::bind) as `&mut QueuePair<T>` and keeps
/// it alive. Each step returns once a running thread knows of it, so after [`init`](Self::init)
/// the receive buffers are posted.
///
/// ```compile_fail
/// # use dpa_host::rdma::{QueuePair, Reliable, Reset};
/// fn skip(link: QueuePair<Reliable, Reset>) {
///     link.ready_to_send();
/// }
/// ```
pub struct QueuePair<T, S> {
    group: Arc<Members>,
    index: usize,
    /// What RDMA-CM has decided of its link, until a reset.
    link_attributes: Option<LinkAttributes>,
    kind: PhantomData<fn() -> (T, S)>,
}

/// The state of a new queue pair.
#[derive(Debug)]
pub enum Reset {}
/// The state in which it has buffers, and no peer.
#[derive(Debug)]
pub enum Init {}
/// The state in which it serves its peer's requests.
#[derive(Debug)]
pub enum ReadyToReceive {}
/// The state in which it also makes its own.
#[derive(Debug)]
pub enum ReadyToSend {}

/// The states in which a queue pair can fail, and be reset.
pub trait Linked {}
impl Linked for ReadyToReceive {}
impl Linked for ReadyToSend {}

/// The state that the NIC reports. It differs from the type's only after a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum State {
    /// See [`Reset`].
    Reset,
    /// See [`Init`].
    Init,
    /// See [`ReadyToReceive`].
    ReadyToReceive,
    /// See [`ReadyToSend`].
    ReadyToSend,
    /// A request has failed, on this side or from the peer. The handler has the cause.
    Failed,
}

/// The fields in which the NIC takes an address.
#[derive(Default)]
pub(super) struct Path {
    gid: Option<Ipv6Addr>,
    mac: [u8; 6],
    lid: u16,
}

impl Path {
    fn to(address: Address) -> Self {
        let (gid, mac, lid) = match address {
            Address::Loopback => return Self::default(),
            Address::Roce { gid, mac } => (Some(gid), mac, 0),
            Address::InfiniBand { lid, gid } => (gid, [0; 6], lid),
        };
        Self { gid, mac, lid }
    }

    /// Writes `peer` into `attr` for a state transition, and gives the destination MAC address, which
    /// is passed apart.
    pub(super) fn set_peer(attr: &mut flexio_qp_attr, peer: &Endpoint) -> [u8; 6] {
        let path = Self::to(peer.address);
        (attr.remote_qp_num, attr.next_rcv_psn) = (peer.queue.0, peer.psn);
        (attr.path_mtu, attr.rlid) = (peer.mtu as _, path.lid);
        (attr.rgid_or_rip, attr.grh) = (ibv_gid { raw: path.gid() }, path.gid.is_some().into());
        path.mac
    }

    fn gid(&self) -> [u8; 16] {
        self.gid.unwrap_or(Ipv6Addr::UNSPECIFIED).octets()
    }
}

impl<T: Transport, S> QueuePair<T, S> {
    fn member(&self) -> &Member {
        &self.group.members[self.index]
    }

    /// The number by which peers know it.
    pub fn number(&self) -> QueueNumber {
        self.member().descriptor.number
    }

    /// What to tell a peer. It stays the same across resets.
    pub fn endpoint(&self) -> Endpoint {
        let Member { config, port, .. } = self.member();
        Endpoint {
            mtu: port.mtu,
            q_key: config.q_key,
            ..Endpoint::new(port.address, self.number(), config.psn)
        }
    }

    /// The UDP port that it sends from, if its link is RoCE v2.
    pub fn udp_source_port(&self) -> u16 {
        let chosen = self.member().config.udp_source_port;
        // Any 16384 queue numbers in a row get different ports.
        chosen
            .or(self.link_attributes.and_then(LinkAttributes::source_port))
            .unwrap_or(FIRST_SOURCE_PORT | self.number().0 as u16)
    }

    /// Asks the NIC for the state.
    pub fn state(&self) -> Result<State> {
        match self.member().qp.state() {
            FLEXIO_QP_STATE_RST => Ok(State::Reset),
            FLEXIO_QP_STATE_INIT => Ok(State::Init),
            FLEXIO_QP_STATE_RTR => Ok(State::ReadyToReceive),
            FLEXIO_QP_STATE_RTS => Ok(State::ReadyToSend),
            FLEXIO_QP_STATE_ERR => Ok(State::Failed),
            status => Err(Error::flexio("flexio_qp_state_get", status as i32)),
        }
    }

    /// Says why it could not be connected to `peer`, if it could not. A step that fails uses the
    /// queue pair up, so a server asks this first.
    pub fn check(&self, peer: &Endpoint) -> Result<()> {
        peer.check().map_err(|why| {
            Error::IncompatiblePeer(format!("the peer's endpoint is not valid: {why}"))
        })?;
        self.member().port.check(&peer.address)
    }

    /// Where the send ring's blocks are.
    pub fn send_ring(&self) -> DeviceAddress {
        self.member().descriptor.send.entries
    }

    /// The C object, for as long as this handle lives.
    pub fn as_ptr(&self) -> *mut flexio_qp {
        self.member().qp.as_ptr()
    }

    fn path_to(&self, peer: &Endpoint) -> Result<Path> {
        self.check(peer).map(|()| Path::to(peer.address))
    }

    fn modify(&self, next_state: flexio_qp_state) -> Result<()> {
        self.modify_with(next_state, Overrides::default())
    }

    fn modify_with(&self, next_state: flexio_qp_state, overrides: Overrides) -> Result<()> {
        let (attr, optional) = self.member().attr(overrides)?;
        let mut attr = flexio_qp_attr {
            next_state,
            udp_sport: self.udp_source_port(),
            ..attr
        };
        let mac = self
            .link_attributes
            .map_or([0; 6], |link| link.apply(&mut attr));
        self.member().qp.modify(attr, mac, optional)
    }

    fn enter_phase(&self, phase: u32) -> Result<()> {
        self.group.enter_phase(self.member(), phase)
    }

    fn into_state<Next>(self) -> QueuePair<T, Next> {
        QueuePair {
            group: self.group,
            index: self.index,
            link_attributes: self.link_attributes,
            kind: PhantomData,
        }
    }
}

impl<T: Transport> QueuePair<T, Reset> {
    /// Makes a queue pair for `thread`, with a completion queue of its own.
    pub fn new(thread: &ThreadBuilder, config: &QueuePairConfig) -> Result<Self> {
        Ok(Group::new(thread, std::slice::from_ref(config))?
            .1
            .remove(0))
    }

    /// Has the thread post its receive buffers.
    pub fn init(self) -> Result<QueuePair<T, Init>> {
        self.modify(FLEXIO_QP_STATE_INIT)?;
        self.enter_phase(phase::RECEIVING)?;
        Ok(self.into_state())
    }
}

impl<T: Connected> QueuePair<T, Init> {
    /// Connects it to `peer`.
    pub fn ready_to_receive(self, peer: &Endpoint) -> Result<QueuePair<T, ReadyToReceive>> {
        self.ready_to_receive_with(peer, Overrides::default())
    }

    /// As [`ready_to_receive`](Self::ready_to_receive), with optional parameters.
    pub fn ready_to_receive_with(
        self,
        peer: &Endpoint,
        overrides: Overrides,
    ) -> Result<QueuePair<T, ReadyToReceive>> {
        self.check(peer)?;
        let member = self.member();
        let (mut attr, optional) = member.attr(overrides)?;
        (attr.next_state, attr.udp_sport) = (FLEXIO_QP_STATE_RTR, self.udp_source_port());
        let mtu = peer.mtu.min(member.port.mtu);
        let mac = Path::set_peer(&mut attr, &Endpoint { mtu, ..*peer });
        member.qp.modify(attr, mac, optional)?;
        Ok(self.into_state())
    }
}

/// What RDMA-CM needs.
impl<T: Connected, S> QueuePair<T, S> {
    pub(super) fn program(&self) -> &crate::Program {
        self.group.program()
    }

    pub(super) fn config(&self) -> &QueuePairConfig {
        &self.member().config
    }

    pub(super) fn link_attributes(&self) -> Option<LinkAttributes> {
        self.link_attributes
    }

    pub(super) fn ready_to_receive_on(
        mut self,
        link_attributes: LinkAttributes,
        overrides: Overrides,
    ) -> Result<QueuePair<T, ReadyToReceive>> {
        self.link_attributes = Some(link_attributes);
        self.modify_with(FLEXIO_QP_STATE_RTR, overrides)?;
        Ok(self.into_state())
    }
}

impl QueuePair<Datagram, Init> {
    /// Lets it take datagrams from anyone who has its Q_Key.
    pub fn listen(self) -> Result<QueuePair<Datagram, ReadyToReceive>> {
        self.modify(FLEXIO_QP_STATE_RTR)?;
        Ok(self.into_state())
    }
}

impl<S> QueuePair<Datagram, S> {
    /// What the handler needs to send to `peer` from this queue pair.
    pub fn destination(&self, peer: &Endpoint) -> Result<Destination> {
        let (path, is_roce) = (
            self.path_to(peer)?,
            matches!(peer.address, Address::Roce { .. }),
        );
        let vector = AddressVector {
            q_key: peer.q_key,
            queue: peer.queue,
            loopback: peer.address == Address::Loopback,
            lid: if is_roce {
                self.udp_source_port()
            } else {
                path.lid
            },
            mac: path.mac,
            hop_limit: u8::MAX,
            routed: !is_roce && path.gid.is_some(),
            gid_index: self.member().port.gid_index,
            gid: path.gid(),
        };
        Ok(vector.encode())
    }
}

impl<T: Transport> QueuePair<T, ReadyToReceive> {
    /// Lets the handler post requests. The peer should be ready to receive by now: a request that
    /// comes too early is lost, and a reliable one is sent again only after 4.3 s.
    pub fn ready_to_send(self) -> Result<QueuePair<T, ReadyToSend>> {
        self.ready_to_send_with(Overrides::default())
    }

    /// As [`ready_to_send`](Self::ready_to_send), with optional parameters.
    pub fn ready_to_send_with(self, overrides: Overrides) -> Result<QueuePair<T, ReadyToSend>> {
        self.modify_with(FLEXIO_QP_STATE_RTS, overrides)?;
        self.enter_phase(phase::SENDING)?;
        Ok(self.into_state())
    }
}

impl<T: Transport, S: Linked> QueuePair<T, S> {
    /// Ends the link: what is outstanding, and whatever the handler posts later, is flushed.
    pub fn fail(&self) -> Result<()> {
        // libflexio enters the error state only from ready-to-send.
        let outcome = match self.state()? {
            State::ReadyToReceive => self
                .modify(FLEXIO_QP_STATE_RTS)
                .and_then(|()| self.modify(FLEXIO_QP_STATE_ERR)),
            State::ReadyToSend => self.modify(FLEXIO_QP_STATE_ERR),
            _ => return Ok(()),
        };
        // It may have failed by itself in the meantime.
        if outcome.is_err() && self.state()? == State::Failed {
            Ok(())
        } else {
            outcome
        }
    }

    /// Brings it back to the start, whether or not it has failed, while the thread runs on.
    /// Outstanding requests are flushed; messages that have arrived can still be taken.
    pub fn reset(mut self) -> Result<QueuePair<T, Reset>> {
        self.enter_phase(phase::STOPPING)?;
        self.fail()?;
        self.modify(FLEXIO_QP_STATE_RST)?;
        self.group.program().explain(self.member().clear_record())?;
        self.enter_phase(phase::RESET)?;
        self.link_attributes = None;
        Ok(self.into_state())
    }
}

impl<T: Transport, S> Sealed for QueuePair<T, S> {
    const NEED: Need = Need::of(T::KINDS[0]);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        require!(
            self.group.members.len() == 1,
            WrongType,
            "this queue pair is one of several: bind its `Group`"
        );
        self.group.supply(to)
    }
}

/// Queue pairs that share one completion queue. A handler takes them as `&mut [QueuePair<T>]`.
pub struct Group<T>(Arc<Members>, PhantomData<fn() -> T>);

impl<T: Transport> Group<T> {
    /// Makes one queue pair for each of `configs`. Gives the group, to bind, and its members.
    pub fn new(
        thread: &ThreadBuilder,
        configs: &[QueuePairConfig],
    ) -> Result<(Self, Vec<QueuePair<T, Reset>>)> {
        let group = Arc::new(thread.watch().program().explain(Members::new(
            thread,
            T::SERVICE,
            configs,
        ))?);
        let members = (0..configs.len())
            .map(|index| QueuePair {
                group: group.clone(),
                index,
                link_attributes: None,
                kind: PhantomData,
            })
            .collect();
        Ok((Self(group, PhantomData), members))
    }
}

impl<T: Transport> Sealed for Group<T> {
    const NEED: Need = Need::of(T::KINDS[1]);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        self.0.supply(to)
    }
}

impl<T> fmt::Debug for Group<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.0.members.len()).finish()
    }
}

impl<T: Transport, S> fmt::Debug for QueuePair<T, S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("QueuePair").field(&self.number()).finish()
    }
}
