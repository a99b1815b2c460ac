//! The objects behind handles, and which depends on which.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use flexio_sys::*;
use rustc_hash::FxHashMap;

use super::Library;
use super::Ptr;
use super::instance::lock;
use super::steering::{Domain, MatcherObject, RuleObject, Table};
use crate::finding::Code;
use crate::ids::{ProcessId, ThreadId};
use crate::keys::{KeyNumber, Pd};
use crate::nic::{CqId, RqId, SqId};
use crate::refusal::{Refusal, Result};
use crate::report::Report;

/// What a C pointer to an object holds.
///
/// Most handles are not addresses, but consist of a tag, the instance's id and a serial number, so
/// none is ever reused. The handle of a struct whose fields C reads is its real address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Handle(usize);

/// The owning instance of each handle that is a real address.
static OWNERS: Mutex<BTreeMap<Handle, u32>> = Mutex::new(BTreeMap::new());

impl Handle {
    const TAG: usize = 0xd << 60;
    const SERIAL_BITS: u32 = 38;
    pub(super) const INSTANCES: u32 = 1 << (60 - Self::SERIAL_BITS);
    /// The serial numbers below this stand for devices.
    const DEVICES: u64 = 256;

    fn numbered(instance: u32, serial: u64) -> Self {
        Self(
            Self::TAG
                | (instance as usize) << Self::SERIAL_BITS
                | (serial as usize * 8) & ((1 << Self::SERIAL_BITS) - 1),
        )
    }

    pub(super) fn fresh(instance: u32) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(Handle::DEVICES);
        Self::numbered(instance, NEXT.fetch_add(1, Ordering::Relaxed))
    }

    pub(super) fn of_device(instance: u32, index: usize) -> Self {
        Self::numbered(instance, index as u64)
    }

    pub(super) fn at<T>(address: *const T) -> Self {
        Self(address.expose_provenance())
    }

    /// The id of the instance that a handle belongs to.
    pub(super) fn owner(address: usize) -> Option<u32> {
        match address {
            0 => None,
            _ if address >> 60 == Self::TAG >> 60 => {
                Some((address >> Self::SERIAL_BITS) as u32 % Self::INSTANCES)
            }
            _ => lock(&OWNERS).get(&Self(address)).copied(),
        }
    }

    pub(crate) fn pointer<T>(self) -> *mut T {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

impl<T> From<Ptr<T>> for Handle {
    fn from(pointer: Ptr<T>) -> Self {
        Self(pointer.address())
    }
}

/// A C type that handles point to. `Data` is what the simulator stores for each such object.
pub(super) trait CObject {
    type Data: Copy;
    const NAME: &'static str;

    fn wrap(data: Self::Data) -> Object;
    fn unwrap(object: &Object) -> Option<&Self::Data>;
}

macro_rules! objects {
    ($($variant:ident: $c_type:ident => $data:ty,)*) => {
        pub(super) enum Object {
            $($variant($data),)*
        }

        $(impl CObject for $c_type {
            type Data = $data;
            const NAME: &'static str = stringify!($c_type);

            fn wrap(data: $data) -> Object {
                Object::$variant(data)
            }

            fn unwrap(object: &Object) -> Option<&$data> {
                if let Object::$variant(data) = object { Some(data) } else { None }
            }
        })*
    };
}

objects! {
    Context: ibv_context => usize,
    Pd: ibv_pd => (Pd, Handle),
    Region: ibv_mr => KeyNumber,
    Process: flexio_process => ProcessObject,
    Uar: flexio_uar => Uar,
    Outbox: flexio_outbox => (ProcessObject, u16),
    Window: flexio_window => (ProcessId, u16),
    Key: flexio_mkey => KeyNumber,
    Handler: flexio_event_handler => (ThreadId, Handle),
    Thread: flexio_thread => ThreadId,
    Stream: flexio_msg_stream => super::stream::StreamId,
    CommandQueue: flexio_cmdq => crate::machine::TaskQueueId,
    Cq: flexio_cq => CqId,
    Sq: flexio_sq => SqId,
    Rq: flexio_rq => (RqId, Handle),
    Qp: flexio_qp => crate::nic::rdma::QpId,
    Rmp: flexio_rmp => (crate::nic::ReceiveRingId, u32),
    Devx: mlx5dv_devx_obj => super::devx::Devx,
    Domain: mlx5dv_dr_domain => Domain,
    Table: mlx5dv_dr_table => Table,
    Matcher: mlx5dv_dr_matcher => MatcherObject,
    Rule: mlx5dv_dr_rule => RuleObject,
    CmChannel: rdma_event_channel => super::cm::ChannelKey,
    CmId: rdma_cm_id => super::cm::IdKey,
    CmEvent: rdma_cm_event => std::thread::ThreadId,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct ProcessObject {
    pub(super) id: ProcessId,
    pub(super) device: usize,
    pub(super) pd: Handle,
    pub(super) uar: Handle,
    pub(super) dumem: u32,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Uar {
    pub(super) process: ProcessId,
    pub(super) id: u32,
    pub(super) device: usize,
}

struct Entry {
    object: Object,
    name: &'static str,
    /// The objects that must outlive this one.
    parents: Vec<Handle>,
    /// The object that this one is a part of, and is destroyed with.
    owner: Option<Handle>,
    /// The type name of a parent that was destroyed first, which the real libraries sometimes
    /// allow. Any later use of this object is a finding.
    gone_parent: Option<&'static str>,
    /// The struct that C reads.
    fields: Option<Box<[u64]>>,
}

#[derive(Default)]
pub(super) struct Objects {
    entries: FxHashMap<Handle, Entry>,
    /// For each object, how many others depend on it.
    ref_counts: FxHashMap<Handle, usize>,
}

impl Objects {
    pub(super) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub(super) fn type_names(&self) -> impl Iterator<Item = &'static str> {
        self.entries
            .values()
            .filter(|entry| entry.owner.is_none())
            .map(|entry| entry.name)
    }

    pub(super) fn hold(&mut self, parent: Handle) {
        *self.ref_counts.entry(parent).or_default() += 1;
    }

    pub(super) fn release(&mut self, parent: Handle) {
        if let Some(count) = self.ref_counts.get_mut(&parent) {
            *count -= 1;
            if *count == 0 {
                self.ref_counts.remove(&parent);
            }
        }
    }

    pub(super) fn is_held(&self, handle: Handle) -> bool {
        self.ref_counts.contains_key(&handle)
    }

    /// The objects of one type that depend on `parent`, oldest first.
    pub(super) fn children<T: CObject>(&self, parent: Handle) -> Vec<Handle> {
        let dependents = self
            .entries
            .iter()
            .filter(|(_, entry)| entry.parents.contains(&parent));
        let mut children: Vec<_> = dependents
            .filter_map(|(&handle, entry)| T::unwrap(&entry.object).map(|_| handle))
            .collect();
        children.sort_unstable();
        children
    }

    /// The first object of one type that `child` depends on.
    pub(super) fn parent<T: CObject>(&self, child: Handle) -> Option<Handle> {
        let is_one = |parent: &Handle| {
            self.entries
                .get(parent)
                .is_some_and(|entry| T::unwrap(&entry.object).is_some())
        };
        self.entries
            .get(&child)?
            .parents
            .iter()
            .copied()
            .find(is_one)
    }

    /// Lets `parent`, whose type is `name`, be destroyed before its children, and marks them so
    /// that using one is a finding.
    pub(super) fn detach_children(&mut self, parent: Handle, name: &'static str) {
        let entries = self.entries.values_mut();
        for entry in entries.filter(|entry| entry.parents.contains(&parent)) {
            entry.parents.retain(|&it| it != parent);
            entry.gone_parent = Some(name);
        }
        self.ref_counts.remove(&parent);
    }

    /// Notes that a parent of `child`, of the type `name`, has been destroyed.
    pub(super) fn mark_parent_gone(&mut self, child: Handle, name: &'static str) {
        self.entries
            .entry(child)
            .and_modify(|entry| entry.gone_parent = Some(name));
    }

    /// Calls [`Self::mark_parent_gone`] for everything that depends on `parent`, directly or not.
    pub(super) fn mark_descendants(&mut self, parent: Handle, name: &'static str) {
        let entries = self.entries.iter();
        let children = entries.filter(|(_, entry)| entry.parents.contains(&parent));
        for child in Vec::from_iter(children.map(|(&handle, _)| handle)) {
            self.mark_parent_gone(child, name);
            self.mark_descendants(child, name);
        }
    }

    pub(super) fn find_all<T: CObject>(&self, matches: impl Fn(&T::Data) -> bool) -> Vec<Handle> {
        let entries = self.entries.iter();
        entries
            .filter(|(_, entry)| T::unwrap(&entry.object).is_some_and(&matches))
            .map(|(&handle, _)| handle)
            .collect()
    }

    pub(super) fn find<T: CObject>(&self, matches: impl Fn(&T::Data) -> bool) -> Option<Handle> {
        let mut entries = self.entries.iter();
        entries
            .find(|(_, entry)| T::unwrap(&entry.object).is_some_and(&matches))
            .map(|(&handle, _)| handle)
    }

    fn insert<T: CObject>(
        &mut self,
        handle: Handle,
        data: T::Data,
        parents: &[Handle],
        fields: Option<Box<[u64]>>,
    ) -> Handle {
        parents.iter().for_each(|&parent| self.hold(parent));
        let entry = Entry {
            object: T::wrap(data),
            name: T::NAME,
            parents: parents.to_vec(),
            owner: None,
            gone_parent: None,
            fields,
        };
        self.entries.insert(handle, entry);
        handle
    }

    pub(super) fn reparent(&mut self, child: Handle, parents: Vec<Handle>) {
        parents.iter().for_each(|&parent| self.hold(parent));
        let before = self
            .entries
            .get_mut(&child)
            .map(|entry| std::mem::replace(&mut entry.parents, parents));
        before
            .into_iter()
            .flatten()
            .for_each(|parent| self.release(parent));
    }

    /// Makes `part` a part of `owner`, so that it can be destroyed only with `owner`.
    pub(super) fn set_owner(&mut self, owner: Handle, part: Handle) {
        self.entries
            .entry(part)
            .and_modify(|entry| entry.owner = Some(owner));
    }

    /// Changes the struct that C reads.
    pub(super) fn edit<T: CObject + CStruct>(
        &mut self,
        handle: Handle,
        change: impl FnOnce(&mut T),
    ) {
        let entry = self
            .entries
            .get_mut(&handle)
            .filter(|entry| T::unwrap(&entry.object).is_some());
        if let Some(fields) = entry.and_then(|entry| entry.fields.as_mut()) {
            // SAFETY: `create_struct` has checked that the words have room for a `T`, whose fields
            // are numbers and raw pointers.
            change(unsafe { &mut *fields.as_mut_ptr().cast() });
        }
    }

    pub(super) fn remove(&mut self, handle: Handle) {
        let Some(entry) = self.entries.remove(&handle) else {
            return;
        };
        if entry.fields.is_some() {
            lock(&OWNERS).remove(&handle);
        }
        entry
            .parents
            .into_iter()
            .for_each(|parent| self.release(parent));
    }
}

impl Library {
    pub(super) fn create<T: CObject>(&mut self, data: T::Data, parents: &[Handle]) -> Handle {
        self.objects
            .insert::<T>(Handle::fresh(self.id), data, parents, None)
    }

    /// Creates an object whose C struct consists of `fields`.
    pub(super) fn create_struct<T: CObject>(
        &mut self,
        data: T::Data,
        parents: &[Handle],
        fields: &[u64],
    ) -> Handle {
        assert!(size_of_val(fields) >= size_of::<T>());
        let fields = Box::<[u64]>::from(fields);
        let handle = Handle::at(fields.as_ptr());
        lock(&OWNERS).insert(handle, self.id);
        self.objects
            .insert::<T>(handle, data, parents, Some(fields))
    }

    /// The data behind a caller's pointer. Unlike [`Self::lookup`], it reports the use of an object
    /// whose parent is gone.
    pub(super) fn get<T: CObject>(&mut self, pointer: Ptr<T>) -> Result<T::Data> {
        let handle = pointer.require()?.into();
        let data = self.lookup::<T>(handle)?;
        if let Some(parent) = self.objects.entries[&handle].gone_parent {
            let message = format!("the host uses its {} after the {parent} has gone", T::NAME);
            self.machine
                .board
                .report(Report::new(Code::StillInUse, message));
        }
        Ok(data)
    }

    pub(super) fn lookup<T: CObject>(&mut self, handle: Handle) -> Result<T::Data> {
        let data = self
            .objects
            .entries
            .get(&handle)
            .and_then(|entry| T::unwrap(&entry.object))
            .copied();
        data.ok_or_else(|| self.bad_handle(T::NAME))
    }

    pub(super) fn bad_handle(&mut self, name: &str) -> Refusal {
        self.machine.board.refuse(
            Code::BadHandle,
            format!("the host passes a {name} that is unknown or destroyed"),
        )
    }

    pub(super) fn still_in_use(&mut self, name: &str, user: &str) -> Refusal {
        let message = format!("the host destroys a {name} that a {user} still uses");
        self.machine
            .board
            .refuse(Code::StillInUse, message)
            .errno(libc::EBUSY)
    }

    /// Removes an object and its parts. Fails if anything else still depends on one of them.
    pub(super) fn destroy<T: CObject>(
        &mut self,
        pointer: Ptr<T>,
        parts: impl FnOnce(&T::Data) -> Vec<Handle>,
    ) -> Result<T::Data> {
        let (handle, data) = (Handle::from(pointer), self.get(pointer)?);
        let entries = &self.objects.entries;
        if let Some(owner) = entries[&handle].owner {
            return Err(self.still_in_use(T::NAME, entries[&owner].name));
        }
        let mut to_remove = parts(&data);
        to_remove.retain(|part| entries[part].owner == Some(handle));
        to_remove.push(handle);
        let references = |entry: &Entry| {
            entry
                .parents
                .iter()
                .filter(|parent| to_remove.contains(parent))
                .count()
        };
        let internal_references: usize = to_remove
            .iter()
            .map(|handle| references(&entries[handle]))
            .sum();
        if to_remove
            .iter()
            .filter_map(|handle| self.objects.ref_counts.get(handle))
            .sum::<usize>()
            > internal_references
        {
            let users = entries
                .iter()
                .filter(|(handle, entry)| !to_remove.contains(handle) && references(entry) > 0);
            let user = users
                .map(|(_, entry)| entry.name)
                .min()
                .unwrap_or("mlx5dv_dr_action");
            return Err(self.still_in_use(T::NAME, user));
        }
        to_remove
            .into_iter()
            .for_each(|handle| self.objects.remove(handle));
        Ok(data)
    }

    /// As [`Self::destroy`], for an object without parts.
    pub(super) fn destroy_leaf<T: CObject>(&mut self, pointer: Ptr<T>) -> Result<T::Data> {
        self.destroy(pointer, |_| Vec::new())
    }
}
