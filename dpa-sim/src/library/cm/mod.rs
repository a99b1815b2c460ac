//! librdmacm, the RDMA connection manager (RDMA-CM), for queue pairs that the program creates
//! itself.
//!
//! No call blocks, since the card cannot run during a call. Where the real call would wait for
//! another thread, this one fails with `EDEADLK`, and the shared library (`sim-libs`) retries it.

mod addresses;
mod manager;

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::os::fd::AsRawFd;
use std::thread;

use flexio_sys::*;
use libc::sockaddr;
pub(super) use manager::{ChannelKey, IdKey};
use manager::{ConnParams, Id, Manager, State};
use rustix::fs::{OFlags, fcntl_getfl};
use slotmap::SecondaryMap;

use super::pointer::socket_storage;
use super::verbs::{CONTEXT_SIZE, address_of};
use super::{Handle, Library, Ptr};
use crate::finding::Code;
use crate::refusal::{Refusal, Result, require};

/// The sizes of C's structs, of which flexio-sys declares only the start.
const ID_SIZE: usize = 416;
const EVENT_SIZE: usize = 80;
/// The most reads and atomics that a queue pair can have outstanding.
const MAX_READS: u8 = 16;
/// The value with which a program asks for `MAX_READS`.
const DEVICE_MAXIMUM: u8 = 0xff;

#[derive(Default)]
pub(super) struct Cm {
    manager: Manager,
    /// Each identifier's C struct. That of a connection request is made when the program takes the
    /// event.
    structs: SecondaryMap<IdKey, Handle>,
    /// The library's own context for each device, which stays open while there is a channel.
    contexts: BTreeMap<usize, Handle>,
}

fn would_block() -> Refusal {
    Refusal::new("the call would block")
        .errno(libc::EDEADLK)
        .silent()
}

fn private_data(data: &Ptr<c_void>, len: u8) -> Result<&[u8]> {
    match data.is_null() {
        true => Ok(&[]),
        false => data.bytes(len.into()),
    }
}

fn conn_params(param: &rdma_conn_param) -> Result<ConnParams> {
    let depth = |asked: u8| {
        require!(
            asked <= MAX_READS || asked == DEVICE_MAXIMUM,
            "the device allows {MAX_READS} reads at once, not {asked}"
        );
        Ok(asked.min(MAX_READS))
    };
    Ok(ConnParams {
        queue: param.qp_num & 0xff_ffff,
        responder_resources: depth(param.responder_resources)?,
        initiator_depth: depth(param.initiator_depth)?,
        flow_control: param.flow_control,
        retry_count: param.retry_count.min(7),
        rnr_retry_count: param.rnr_retry_count.min(7),
        srq: param.srq,
        psn: 0,
    })
}

impl Library {
    /// Raises the events that have become due.
    pub(crate) fn advance_cm(&mut self) {
        self.cm.manager.advance(self.machine.board.now);
    }

    pub(crate) fn rdma_create_event_channel(&mut self) -> Result<Handle> {
        require!(!self.device_names.is_empty(), ENODEV, "there is no device");
        let key = self.cm.manager.create_channel().map_err(|error| {
            Refusal::new(error.to_string()).errno(error.raw_os_error().unwrap_or(libc::EIO))
        })?;
        let (channel, fd) = (
            self.create_struct::<rdma_event_channel>(key, &[], &[0]),
            self.cm.manager.descriptor(key).as_raw_fd(),
        );
        self.objects
            .edit::<rdma_event_channel>(channel, |channel| channel.fd = fd);
        Ok(channel)
    }

    pub(crate) fn rdma_destroy_event_channel(
        &mut self,
        channel: Ptr<rdma_event_channel>,
    ) -> Result {
        let key = self.destroy_leaf(channel)?;
        if self.cm.manager.destroy_channel(key) {
            let objects = &mut self.objects;
            let unused = Vec::from_iter(
                self.cm
                    .contexts
                    .extract_if(.., |_, context| !objects.is_held(*context)),
            );
            unused
                .into_iter()
                .for_each(|(_, context)| objects.remove(context));
        }
        Ok(())
    }

    pub(crate) fn rdma_create_id(
        &mut self,
        channel: Ptr<rdma_event_channel>,
        out: Ptr<*mut rdma_cm_id>,
        context: Ptr<c_void>,
        space: rdma_port_space,
    ) -> Result {
        require!(
            !channel.is_null() && space == RDMA_PS_TCP,
            EOPNOTSUPP,
            "the simulator has only reliable connections, with a channel"
        );
        let (key, out) = (self.get(channel)?, out.require()?);
        let key = self.cm.manager.create_id(key);
        out.write_handle(self.create_id_struct(
            key,
            channel.into(),
            Handle::from(context).pointer(),
        ))
    }

    fn create_id_struct(&mut self, key: IdKey, channel: Handle, context: *mut c_void) -> Handle {
        let handle = self.create_struct::<rdma_cm_id>(key, &[channel], &[0; ID_SIZE / 8]);
        self.objects.edit::<rdma_cm_id>(handle, |id| {
            (id.channel, id.context, id.ps) = (channel.pointer(), context, RDMA_PS_TCP);
        });
        self.cm.structs.insert(key, handle);
        handle
    }

    /// Brings the device and the addresses in an identifier's struct up to date.
    fn publish_addresses(&mut self, key: IdKey) {
        let Id { local, remote, .. } = self.cm.manager.ids[key];
        let context = local.device.map(|device| self.cm_context(device));
        let [sgid, dgid] = [local, remote].map(|end| self.gid_of(end).unwrap_or_default().0);
        self.objects.edit::<rdma_cm_id>(self.cm.structs[key], |id| {
            let ends = &mut id.route.addr;
            ends.src_storage = socket_storage(local.address);
            if remote.device.is_some() {
                ends.dst_storage = socket_storage(remote.address);
            }
            if let Some(context) = context {
                ends.addr = rdma_ib_addr {
                    sgid,
                    dgid,
                    pkey: 0xffff,
                };
                (id.verbs, id.port_num) = (context.pointer(), 1);
            }
        });
    }

    fn cm_context(&mut self, device: usize) -> Handle {
        if let Some(&context) = self.cm.contexts.get(&device) {
            return context;
        }
        let mut fields = [0; CONTEXT_SIZE / 8];
        fields[0] = address_of(Handle::of_device(self.id, device));
        let context = self.create_struct::<ibv_context>(device, &[], &fields);
        self.cm.contexts.insert(device, context);
        context
    }

    pub(crate) fn rdma_destroy_id(&mut self, id: Ptr<rdma_cm_id>) -> Result {
        let key = self.get(id)?;
        let events = self.objects.children::<rdma_cm_event>(id.into());
        for &event in &events {
            if self.lookup::<rdma_cm_event>(event)? == thread::current().id() {
                let message =
                    "the host destroys an rdma_cm_id, and has not acknowledged one of its events";
                return Err(self
                    .machine
                    .board
                    .refuse(Code::UnacknowledgedEvent, message.into())
                    .errno(libc::EBUSY));
            }
        }
        if !events.is_empty() {
            return Err(would_block());
        }
        self.destroy_leaf(id)?;
        self.cm.structs.remove(key);
        self.cm.manager.destroy_id(key);
        Ok(())
    }

    pub(crate) fn rdma_get_cm_event(
        &mut self,
        channel: Ptr<rdma_event_channel>,
        out: Ptr<*mut rdma_cm_event>,
    ) -> Result {
        let (key, out) = (self.get(channel)?, out.require()?);
        let Some(event) = self.cm.manager.take_event(key) else {
            let flags = fcntl_getfl(self.cm.manager.descriptor(key));
            return Err(
                match flags.is_ok_and(|flags| flags.contains(OFlags::NONBLOCK)) {
                    true => would_block().errno(libc::EAGAIN),
                    false => would_block(),
                },
            );
        };
        let listener = event.listener.map(|listener| self.cm.structs[listener]);
        if let Some(listener) = listener {
            let mut context = std::ptr::null_mut();
            self.objects
                .edit::<rdma_cm_id>(listener, |listener| context = listener.context);
            self.create_id_struct(event.id, channel.into(), context);
        }
        if matches!(
            event.kind,
            RDMA_CM_EVENT_ADDR_RESOLVED | RDMA_CM_EVENT_CONNECT_REQUEST
        ) {
            self.publish_addresses(event.id);
        }

        // The private data follows the struct, and is freed with it.
        let mut bytes = [&[0; EVENT_SIZE], &event.data[..]].concat();
        bytes.resize(bytes.len().next_multiple_of(8), 0);
        let words = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(u64::from_ne_bytes));
        // A request counts as an event of its listener.
        let (id, params) = (self.cm.structs[event.id], event.params);
        let handle = self.create_struct::<rdma_cm_event>(
            thread::current().id(),
            &[listener.unwrap_or(id)],
            &words,
        );
        let data = (!event.data.is_empty())
            .then(|| handle.pointer::<c_void>().wrapping_byte_add(EVENT_SIZE));
        self.objects.edit::<rdma_cm_event>(handle, |fields| {
            (fields.id, fields.listen_id) = (
                id.pointer(),
                listener.map(Handle::pointer).unwrap_or_default(),
            );
            (fields.event, fields.status) = (event.kind, event.status);
            fields.param = rdma_conn_param {
                private_data: data.unwrap_or_default(),
                private_data_len: event.data.len() as u8,
                responder_resources: params.initiator_depth,
                initiator_depth: params.responder_resources,
                flow_control: params.flow_control,
                retry_count: params.retry_count,
                rnr_retry_count: params.rnr_retry_count,
                srq: params.srq,
                qp_num: params.queue,
            };
        });
        out.write_handle(handle)
    }

    pub(crate) fn rdma_ack_cm_event(&mut self, event: Ptr<rdma_cm_event>) -> Result {
        self.destroy_leaf(event).map(drop)
    }

    pub(crate) fn rdma_bind_addr(&mut self, id: Ptr<rdma_cm_id>, address: Ptr<sockaddr>) -> Result {
        let (key, end) = (
            self.get(id)?,
            self.local_endpoint(address.socket_address()?)?,
        );
        self.cm
            .manager
            .bind(key, end)
            .map(|()| self.publish_addresses(key))
    }

    pub(crate) fn rdma_get_src_port(&mut self, id: Ptr<rdma_cm_id>) -> Result<u16> {
        self.get(id)
            .map(|key| self.cm.manager.ids[key].local.address.port().to_be())
    }

    pub(crate) fn rdma_listen(&mut self, id: Ptr<rdma_cm_id>, _backlog: c_int) -> Result {
        let key = self.get(id)?;
        self.cm
            .manager
            .listen(key)
            .map(|()| self.publish_addresses(key))
    }

    pub(crate) fn rdma_resolve_addr(
        &mut self,
        id: Ptr<rdma_cm_id>,
        source: Ptr<sockaddr>,
        destination: Ptr<sockaddr>,
        _timeout_ms: c_int,
    ) -> Result {
        let (key, destination) = (self.get(id)?, destination.socket_address()?);
        if let Some(source) = source
            .non_null()
            .filter(|_| self.cm.manager.ids[key].state == State::Idle)
        {
            let source = source
                .socket_address()
                .and_then(|source| self.local_endpoint(source))?;
            self.cm.manager.bind(key, source)?;
        }
        let Id { state, local, .. } = self.cm.manager.ids[key];
        require!(
            state == State::Idle || local.address.is_ipv4() == destination.is_ipv4(),
            "{} and {destination} are of different families",
            local.address
        );
        let endpoints = self.endpoints(local, destination);
        self.cm.manager.resolve_address(key, endpoints)
    }

    pub(crate) fn rdma_resolve_route(&mut self, id: Ptr<rdma_cm_id>, _timeout_ms: c_int) -> Result {
        self.get(id)
            .and_then(|key| self.cm.manager.resolve_route(key))
    }

    pub(crate) fn rdma_connect(
        &mut self,
        id: Ptr<rdma_cm_id>,
        pointer: Ptr<rdma_conn_param>,
    ) -> Result {
        let (key, param) = (self.get(id)?, pointer.read()?);
        // The kernel picks a random 32-bit starting PSN for each end, of which 24 bits are used.
        let [psn, their_psn] = [(); 2].map(|()| self.machine.board.rng.next() as u32);
        let (params, data) = (
            ConnParams {
                psn,
                ..conn_params(&param)?
            },
            pointer.field(param.private_data),
        );
        self.cm.manager.connect(
            key,
            params,
            private_data(&data, param.private_data_len)?,
            their_psn,
        )
    }

    pub(crate) fn rdma_accept(
        &mut self,
        id: Ptr<rdma_cm_id>,
        pointer: Ptr<rdma_conn_param>,
    ) -> Result {
        let (key, param) = (self.get(id)?, pointer.read()?);
        let data = pointer.field(param.private_data);
        self.cm.manager.accept(
            key,
            conn_params(&param)?,
            private_data(&data, param.private_data_len)?,
        )
    }

    pub(crate) fn rdma_reject(
        &mut self,
        id: Ptr<rdma_cm_id>,
        data: Ptr<c_void>,
        len: u8,
    ) -> Result {
        let key = self.get(id)?;
        self.cm.manager.reject(key, private_data(&data, len)?)
    }

    pub(crate) fn rdma_establish(&mut self, id: Ptr<rdma_cm_id>) -> Result {
        self.get(id).and_then(|key| self.cm.manager.establish(key))
    }

    pub(crate) fn rdma_disconnect(&mut self, id: Ptr<rdma_cm_id>) -> Result {
        self.get(id).and_then(|key| self.cm.manager.disconnect(key))
    }
}
