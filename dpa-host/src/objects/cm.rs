//! librdmacm's channels and identifiers: the C objects.

use std::ffi::{CStr, c_int};
use std::net::SocketAddr;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use flexio_sys::{
    Api, Padded, RDMA_CM_EVENT_CONNECT_REQUEST, RDMA_PS_TCP, ibv_ah_attr, ibv_device, ibv_qp_attr,
    ibv_qp_state, rdma_cm_event_type, rdma_cm_id, rdma_conn_param, rdma_event_channel,
};
use rustix::net::SocketAddrAny;

use super::handle::{errno, last_error};
use super::{Calls, Handle};
use crate::{Error, Result};

/// One of librdmacm's functions, which are all optional.
macro_rules! function {
    ($api:expr, $name:ident) => {
        $api.$name
            .ok_or_else(|| Error::missing(stringify!($name), "librdmacm 23 or later"))?
    };
}

/// Calls a function of librdmacm that returns 0, or -1 with `errno` set.
macro_rules! cm {
    ($calls:expr, $name:ident($($argument:expr),*)) => {{
        let (function, _guard) = (function!($calls.api, $name), $calls.lock());
        match function($($argument),*) {
            0 => Ok(()),
            _ => Err(last_error(stringify!($name))),
        }
    }};
}

/// Where the events of some identifiers arrive. It never blocks.
pub(crate) struct Channel {
    object: NonNull<rdma_event_channel>,
    destroy: unsafe extern "C" fn(*mut rdma_event_channel),
    calls: Calls,
}

// SAFETY: the library ties no channel to a thread, and each call holds the lock.
unsafe impl Send for Channel {}
// SAFETY: as for `Send`.
unsafe impl Sync for Channel {}

/// An identifier's address. It is unique enough, since a destroyed identifier gets no more events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct IdKey(usize);

/// A copy of an event, which has been acknowledged.
pub(crate) struct Event {
    pub(crate) id: IdKey,
    pub(crate) kind: rdma_cm_event_type,
    pub(crate) status: i32,
    /// The new identifier, if the event is a connection request.
    pub(crate) request: Option<Id>,
    pub(crate) private_data: Vec<u8>,
    /// The read depths that the peer allows, and that it asks for.
    pub(crate) reads: ReadDepths,
}

/// How many reads and atomics may be under way in each direction, seen from this end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct ReadDepths {
    pub(crate) outgoing: u8,
    pub(crate) incoming: u8,
}

/// What this end sends in a request or a response: `rdma_conn_param`.
pub(crate) struct ConnectionParameters<'a> {
    pub(crate) queue: u32,
    pub(crate) reads: ReadDepths,
    pub(crate) retries: u8,
    pub(crate) shares_receive: bool,
    pub(crate) private_data: &'a [u8],
}

impl ConnectionParameters<'_> {
    fn to_c(&self) -> rdma_conn_param {
        /// What libflexio's own queue pairs do: try for ever.
        const RNR_RETRIES: u8 = 7;
        rdma_conn_param {
            private_data: self.private_data.as_ptr().cast(),
            private_data_len: short_len(self.private_data),
            responder_resources: self.reads.incoming,
            initiator_depth: self.reads.outgoing,
            flow_control: 0,
            retry_count: self.retries,
            rnr_retry_count: RNR_RETRIES,
            srq: self.shares_receive.into(),
            qp_num: self.queue,
        }
    }
}

/// Clamping is safe: no CM message has room for 255 bytes, so the library refuses such data.
fn short_len(data: &[u8]) -> u8 {
    data.len().try_into().unwrap_or(u8::MAX)
}

impl Channel {
    pub(crate) fn new(api: &'static Api) -> Result<Arc<Self>> {
        let (create, destroy) = (
            function!(api, rdma_create_event_channel),
            function!(api, rdma_destroy_event_channel),
        );
        // SAFETY: the call takes nothing.
        let object = NonNull::new(unsafe { create() })
            .ok_or_else(|| last_error("rdma_create_event_channel"))?;
        let channel = Self {
            object,
            destroy,
            calls: Calls::new(api),
        };
        rustix::io::ioctl_fionbio(channel.descriptor(), true).map_err(|cause| Error::System {
            function: "ioctl",
            cause: cause.into(),
        })?;
        Ok(Arc::new(channel))
    }

    /// Readable while an event waits.
    pub(crate) fn descriptor(&self) -> BorrowedFd<'_> {
        // SAFETY: the channel is live, and its descriptor is open for as long.
        unsafe { BorrowedFd::borrow_raw(self.object.as_ref().fd) }
    }

    pub(crate) fn create_id(self: &Arc<Self>) -> Result<Id> {
        let (destroy, mut id) = (function!(self.calls.api, rdma_destroy_id), ptr::null_mut());
        // SAFETY: the channel is live, and the new identifier is ours.
        unsafe {
            cm!(
                self.calls,
                rdma_create_id(
                    self.object.as_ptr(),
                    &raw mut id,
                    ptr::null_mut(),
                    RDMA_PS_TCP
                )
            )?;
            self.own(id, destroy)
                .ok_or_else(|| last_error("rdma_create_id"))
        }
    }

    /// # Safety
    ///
    /// `id` is null, or a live identifier of this channel that has no other owner.
    unsafe fn own(
        self: &Arc<Self>,
        id: *mut rdma_cm_id,
        destroy: unsafe extern "C" fn(*mut rdma_cm_id) -> c_int,
    ) -> Option<Id> {
        Some(Id {
            // SAFETY: the caller's promise is the same.
            handle: unsafe {
                Handle::new(&self.calls, NonNull::new(id)?, destroy, "rdma_destroy_id")
            },
            channel: self.clone(),
        })
    }

    /// The next event, if one waits. It is acknowledged at once, or destroying its identifier would hang.
    pub(crate) fn take_event(self: &Arc<Self>) -> Result<Option<Event>> {
        let api = self.calls.api;
        let (get, acknowledge) = (
            function!(api, rdma_get_cm_event),
            function!(api, rdma_ack_cm_event),
        );
        let (destroy, mut event) = (function!(api, rdma_destroy_id), ptr::null_mut());
        let _guard = self.calls.lock();
        // SAFETY: the channel is live. An event and its private data are valid until it is
        // acknowledged, and the identifier of a request is new.
        unsafe {
            if get(self.object.as_ptr(), &raw mut event) != 0 {
                return match io::Error::last_os_error() {
                    cause if cause.kind() == io::ErrorKind::WouldBlock => Ok(None),
                    cause => Err(Error::System {
                        function: "rdma_get_cm_event",
                        cause,
                    }),
                };
            }
            let (fields, param) = (*event, (*event).param);
            let private_data = match param.private_data.is_null() {
                true => Vec::new(),
                false => std::slice::from_raw_parts(
                    param.private_data.cast(),
                    param.private_data_len.into(),
                )
                .to_vec(),
            };
            acknowledge(event);
            let is_request = fields.event == RDMA_CM_EVENT_CONNECT_REQUEST;
            Ok(Some(Event {
                id: IdKey(fields.id.addr()),
                kind: fields.event,
                status: fields.status,
                request: is_request.then(|| self.own(fields.id, destroy)).flatten(),
                private_data,
                reads: ReadDepths {
                    outgoing: param.initiator_depth,
                    incoming: param.responder_resources,
                },
            }))
        }
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: this is the only owner, and each identifier has kept it alive.
        unsafe { (self.destroy)(self.object.as_ptr()) }
    }
}

/// A listener, or one end of a connection. Dropping it tells the peer.
pub(crate) struct Id {
    handle: Handle<rdma_cm_id>,
    pub(crate) channel: Arc<Channel>,
}

fn millis(timeout: Duration) -> c_int {
    timeout.as_millis().clamp(1, c_int::MAX as u128) as c_int
}

fn sockaddr(address: &SocketAddrAny) -> *mut libc::sockaddr {
    address.as_ptr().cast_mut().cast()
}

impl Id {
    pub(crate) fn key(&self) -> IdKey {
        IdKey(self.as_ptr().addr())
    }

    fn as_ptr(&self) -> *mut rdma_cm_id {
        self.handle.as_ptr()
    }

    fn calls(&self) -> &Calls {
        &self.handle.calls
    }

    fn fields(&self) -> rdma_cm_id {
        let _guard = self.calls().lock();
        // SAFETY: it is live, and the library writes to it only during a call.
        unsafe { *self.as_ptr() }
    }

    /// This end's address and the peer's, where they are known and are IP addresses.
    pub(crate) fn addresses(&self) -> [Option<SocketAddr>; 2] {
        let ends = self.fields().route.addr;
        [ends.src_storage, ends.dst_storage].map(|storage| {
            // SAFETY: all of the storage is initialised.
            unsafe { SocketAddrAny::read((&raw const storage).cast(), size_of_val(&storage) as _) }
                .try_into()
                .ok()
        })
    }

    /// The device that it is bound to, once an address has been bound or resolved.
    pub(crate) fn device_name(&self) -> Option<String> {
        let context = NonNull::new(self.fields().verbs)?;
        // SAFETY: the library keeps its context open for the identifier. A context starts with its
        // device, whose name is a C string.
        unsafe {
            let name =
                (self.calls().api.ibv_get_device_name)(context.cast::<*mut ibv_device>().read());
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy().into_owned())
        }
    }

    pub(crate) fn bind(&self, address: SocketAddr) -> Result<()> {
        // SAFETY: it is live, and the address is only read.
        unsafe {
            cm!(
                self.calls(),
                rdma_bind_addr(self.as_ptr(), sockaddr(&address.into()))
            )
        }
    }

    pub(crate) fn listen(&self, backlog: c_int) -> Result<()> {
        // SAFETY: it is live.
        unsafe { cm!(self.calls(), rdma_listen(self.as_ptr(), backlog)) }
    }

    pub(crate) fn resolve_address(&self, peer: SocketAddr, timeout: Duration) -> Result<()> {
        // SAFETY: it is live, and the address is only read.
        unsafe {
            cm!(
                self.calls(),
                rdma_resolve_addr(
                    self.as_ptr(),
                    ptr::null_mut(),
                    sockaddr(&peer.into()),
                    millis(timeout)
                )
            )
        }
    }

    pub(crate) fn resolve_route(&self, timeout: Duration) -> Result<()> {
        // SAFETY: it is live.
        unsafe {
            cm!(
                self.calls(),
                rdma_resolve_route(self.as_ptr(), millis(timeout))
            )
        }
    }

    pub(crate) fn connect(&self, parameters: &ConnectionParameters<'_>) -> Result<()> {
        // SAFETY: it is live, and the private data outlasts the call.
        unsafe {
            cm!(
                self.calls(),
                rdma_connect(self.as_ptr(), &mut parameters.to_c())
            )
        }
    }

    pub(crate) fn accept(&self, parameters: &ConnectionParameters<'_>) -> Result<()> {
        // SAFETY: as in `connect`.
        unsafe {
            cm!(
                self.calls(),
                rdma_accept(self.as_ptr(), &mut parameters.to_c())
            )
        }
    }

    pub(crate) fn reject(&self, data: &[u8]) -> Result<()> {
        // SAFETY: as in `connect`.
        unsafe {
            cm!(
                self.calls(),
                rdma_reject(self.as_ptr(), data.as_ptr().cast(), short_len(data))
            )
        }
    }

    pub(crate) fn establish(&self) -> Result<()> {
        // SAFETY: it is live.
        unsafe { cm!(self.calls(), rdma_establish(self.as_ptr())) }
    }

    pub(crate) fn disconnect(&self) -> Result<()> {
        // SAFETY: it is live.
        unsafe { cm!(self.calls(), rdma_disconnect(self.as_ptr())) }
    }

    /// What a queue pair needs to enter `qp_state`.
    pub(crate) fn attributes(&self, qp_state: ibv_qp_state) -> Result<ibv_qp_attr> {
        let (mut attr, mut mask) = (
            Padded::new(ibv_qp_attr {
                qp_state,
                ..Default::default()
            }),
            0,
        );
        // SAFETY: it is live, and the padding takes whatever fields a newer library adds.
        unsafe {
            cm!(
                self.calls(),
                rdma_init_qp_attr(self.as_ptr(), attr.as_mut_ptr(), &raw mut mask)
            )
        }?;
        Ok(*attr)
    }

    /// The MAC address of the first hop of `path`. It blocks during neighbour discovery.
    pub(crate) fn next_hop(&self, mut path: ibv_ah_attr) -> Result<[u8; 6]> {
        const FUNCTION: &str = "ibv_resolve_eth_l2_from_gid";
        let (context, mut mac) = (self.fields().verbs, [0; 6]);
        if context.is_null() {
            errno(FUNCTION, libc::ENODEV)?;
        }
        // SAFETY: the library keeps its context open for the identifier, and the address has six bytes.
        let code = unsafe {
            (self.calls().api.ibv_resolve_eth_l2_from_gid)(
                context,
                &raw mut path,
                mac.as_mut_ptr(),
                ptr::null_mut(),
            )
        };
        // It may fail with -1 and no `errno`.
        errno(FUNCTION, if code == -1 { libc::EHOSTUNREACH } else { code }).map(|()| mac)
    }
}

impl fmt::Debug for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Id").field(&self.addresses()).finish()
    }
}
