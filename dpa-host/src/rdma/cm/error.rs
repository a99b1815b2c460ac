//! Why a link could not be made.

use std::io;
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use dpa_abi::text::escaped;
use flexio_sys::*;

use super::LinkId;
use crate::Error;
use crate::objects::cm::Event;

/// InfiniBand's codes for a rejection.
const GAVE_UP: i32 = 4;
const NO_LISTENER: i32 = 8;
const STALE: i32 = 10;
const BY_PROGRAM: i32 = 28;

/// Why RDMA-CM failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum CmError {
    /// librdmacm is not installed, or does not load.
    #[error(transparent)]
    NoLibrary(LoadError),
    /// librdmacm finds no device.
    #[error(
        "RDMA-CM finds no device; load the drivers with `modprobe -a mlx5_ib rdma_ucm`, and in a container pass /dev/infiniband in"
    )]
    NoDevice,
    /// An address belongs to, or is reached through, another device than the queue pairs'.
    #[error(
        "{address} leads to `{found}`, but the queue pairs are on `{ours}`; use an address of that device's interface"
    )]
    #[non_exhaustive]
    OtherDevice {
        /// The address.
        address: IpAddr,
        /// The device that it leads to.
        found: String,
        /// The queue pairs' device.
        ours: String,
    },
    /// This side could not take its own address.
    #[error("cannot bind to {0} for RDMA-CM")]
    Bind(SocketAddr, #[source] io::Error),
    /// No RDMA device has a neighbour at this address.
    #[error("no RDMA device reaches {0}")]
    NoAddress(IpAddr, #[source] io::Error),
    /// The fabric has no path to this address.
    #[error("there is no RDMA route to {0}")]
    NoRoute(IpAddr, #[source] io::Error),
    /// The peer's machine answered, but no program has that port.
    #[error("nobody listens on that port for RDMA-CM")]
    NoListener,
    /// The peer's kernel still has the queue pair's number for an earlier link.
    #[error(
        "the peer still has this queue pair's number for an earlier link; try again when its time-wait is over, or use a new queue pair"
    )]
    Stale,
    /// The peer's program said no, with this private data, less the zeros at its end.
    #[error("the peer refused the link{}", reason(.0))]
    Refused(Vec<u8>),
    /// The peer's kernel said no, with this code of InfiniBand's.
    #[error("the peer's kernel rejected the link, with reason {0}")]
    Rejected(i32),
    /// The kernel has given up on a silent peer.
    #[error("the peer does not answer")]
    Unreachable,
    /// The kernel could not complete the link.
    #[error("the kernel could not complete the link")]
    Connect(#[source] io::Error),
    /// A step took longer than this.
    #[error("RDMA-CM made no progress for {0:?}")]
    TimedOut(Duration),
    /// The peer gave up before the link was established.
    #[error("the peer hung up")]
    Closed,
    /// The device has gone.
    #[error("the device has been removed")]
    DeviceRemoved,
    /// An event of this type came out of turn.
    #[error("RDMA-CM's event {0} came out of turn")]
    OutOfTurn(u32),
    /// This side's private data does not fit the message.
    #[error("the private data has {len} bytes, and this message has room for {most}")]
    #[non_exhaustive]
    TooLong {
        /// Its length.
        len: usize,
        /// The limit.
        most: usize,
    },
    /// The link is not one that waits for an answer.
    #[error("{0} is not waiting for an answer")]
    NotRequested(LinkId),
    /// A call failed, or the queue pair does not fit the link.
    #[error(transparent)]
    Host(#[from] Error),
}

fn reason(data: &[u8]) -> String {
    match data {
        [] => String::new(),
        _ => format!(": {}", escaped(&String::from_utf8_lossy(data))),
    }
}

pub(super) fn errno(error: &Error) -> Option<i32> {
    match error {
        Error::System { cause, .. } => cause.raw_os_error(),
        _ => None,
    }
}

impl CmError {
    /// Gives the cause of a failed call to `wrap`.
    pub(super) fn from_call(error: Error, wrap: impl FnOnce(io::Error) -> Self) -> Self {
        match error {
            Error::System { cause, .. } => wrap(cause),
            other => other.into(),
        }
    }

    /// What an event means, if it is not the one that a link to `peer` waits for.
    pub(super) fn from_event(event: Event, peer: IpAddr) -> Self {
        let cause = || io::Error::from_raw_os_error(event.status.saturating_abs());
        match (event.kind, event.status) {
            (RDMA_CM_EVENT_ADDR_ERROR, _) => Self::NoAddress(peer, cause()),
            (RDMA_CM_EVENT_ROUTE_ERROR, _) => Self::NoRoute(peer, cause()),
            (RDMA_CM_EVENT_CONNECT_ERROR, _) | (RDMA_CM_EVENT_REJECTED, ..0) => {
                Self::Connect(cause())
            }
            (RDMA_CM_EVENT_UNREACHABLE, _) => Self::Unreachable,
            (RDMA_CM_EVENT_REJECTED, GAVE_UP) | (RDMA_CM_EVENT_DISCONNECTED, _) => Self::Closed,
            (RDMA_CM_EVENT_REJECTED, NO_LISTENER) => Self::NoListener,
            (RDMA_CM_EVENT_REJECTED, STALE) => Self::Stale,
            (RDMA_CM_EVENT_REJECTED, BY_PROGRAM) => {
                let mut data = event.private_data;
                data.truncate(
                    data.iter()
                        .rposition(|&byte| byte != 0)
                        .map_or(0, |last| last + 1),
                );
                Self::Refused(data)
            }
            (RDMA_CM_EVENT_REJECTED, reason) => Self::Rejected(reason),
            (RDMA_CM_EVENT_DEVICE_REMOVAL, _) => Self::DeviceRemoved,
            (kind, _) => Self::OutOfTurn(kind),
        }
    }

    /// For a peer that had already accepted: if it exits, its kernel sends a rejection with no data,
    /// which means that it hung up.
    pub(super) fn or_closed(self) -> Self {
        match self {
            Self::Refused(reason) if reason.is_empty() => Self::Closed,
            other => other,
        }
    }
}
