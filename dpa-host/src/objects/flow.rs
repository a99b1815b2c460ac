//! rdma-core's steering objects. Rules share domains, tables and matchers, which last as long as
//! some rule needs them.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::c_int;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use flexio_sys::{
    MatchParameters, mlx5dv_dr_action, mlx5dv_dr_domain, mlx5dv_dr_domain_type, mlx5dv_dr_matcher,
    mlx5dv_dr_rule, mlx5dv_dr_table,
};

use super::devx::{Counter, Tir};
use super::handle::{errno, last_error};
use super::work_queue::Rq;
use super::{Calls, Handle, owned};
use crate::{Device, Dump, Error, Result, lock};

/// The level of the table that the kernel manages.
const ROOT: u32 = 0;

/// A cache of live objects, which does not keep them alive.
struct WeakMap<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for WeakMap<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V> WeakMap<K, V> {
    fn get(&self, key: &K) -> Option<Arc<V>> {
        lock(&self.0).get(key)?.upgrade()
    }

    fn all(&self) -> Vec<Arc<V>> {
        lock(&self.0).values().filter_map(Weak::upgrade).collect()
    }

    fn get_or_create(&self, key: K, create: impl FnOnce() -> Result<V>) -> Result<Arc<V>> {
        let mut objects = lock(&self.0);
        if let Some(object) = objects.get(&key).and_then(Weak::upgrade) {
            return Ok(object);
        }
        let object = Arc::new(create()?);
        objects.retain(|_, object| object.strong_count() != 0);
        objects.insert(key, Arc::downgrade(&object));
        Ok(object)
    }
}

#[derive(Default)]
pub(super) struct Cache(WeakMap<mlx5dv_dr_domain_type, Domain>);

pub(crate) struct Domain {
    handle: Handle<mlx5dv_dr_domain>,
    tables: WeakMap<u32, Table>,
    _device: Device,
}

impl Domain {
    pub(crate) fn get(device: &Device, kind: mlx5dv_dr_domain_type) -> Result<Arc<Self>> {
        device.flow_cache().0.get_or_create(kind, || {
            // SAFETY: the device is live and is kept.
            let handle = unsafe {
                owned!(
                    device.calls(),
                    mlx5dv_dr_domain_create(device.as_ptr(), kind),
                    mlx5dv_dr_domain_destroy
                )
            }?;
            Ok(Self {
                handle,
                tables: WeakMap::default(),
                _device: device.clone(),
            })
        })
    }

    /// The device's domains that hold rules now, in a fixed order.
    pub(crate) fn existing(device: &Device) -> Vec<Arc<Self>> {
        let mut domains: Vec<_> = lock(&device.flow_cache().0.0).clone().into_iter().collect();
        domains.sort_by_key(|(kind, _)| *kind);
        domains
            .iter()
            .filter_map(|(_, domain)| domain.upgrade())
            .collect()
    }

    pub(crate) fn table(self: &Arc<Self>, level: u32) -> Result<Arc<Table>> {
        self.tables.get_or_create(level, || {
            let calls = &self.handle.calls;
            // SAFETY: the domain is live and is kept.
            let handle = unsafe {
                owned!(
                    calls,
                    mlx5dv_dr_table_create(self.handle.as_ptr(), level),
                    mlx5dv_dr_table_destroy
                )
            }?;
            Ok(Table {
                handle,
                level,
                matchers: WeakMap::default(),
                domain: self.clone(),
            })
        })
    }

    pub(crate) fn dump(&self) -> Result<String> {
        let text = dump(
            &self.handle,
            "mlx5dv_dump_dr_domain",
            self.handle.calls.api.mlx5dv_dump_dr_domain,
        )?;
        Ok(text
            + &self
                .tables
                .get(&ROOT)
                .map(|root| root.describe())
                .unwrap_or_default())
    }
}

pub(crate) struct Table {
    handle: Handle<mlx5dv_dr_table>,
    level: u32,
    matchers: WeakMap<(u16, MatchParameters), Matcher>,
    domain: Arc<Domain>,
}

struct Matcher {
    handle: Handle<mlx5dv_dr_matcher>,
    /// The values of its rules. Two rules with one value would be undefined behaviour of the NIC.
    values: Mutex<HashSet<MatchParameters>>,
    priority: u16,
    mask: MatchParameters,
    table: Arc<Table>,
}

impl Matcher {
    /// A comment line for one of its rules, if rdma-core's dump leaves that out.
    fn describe(&self, value: &MatchParameters) -> String {
        if self.table.level != ROOT {
            return String::new();
        }
        let hex = |block: &MatchParameters| -> String {
            block
                .bytes()
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect()
        };
        format!(
            "# root rule,priority {},mask {},value {}\n",
            self.priority,
            hex(&self.mask),
            hex(value)
        )
    }

    fn describe_all(&self) -> Vec<String> {
        lock(&self.values)
            .iter()
            .map(|value| self.describe(value))
            .collect()
    }
}

fn sorted(lines: impl IntoIterator<Item = String>) -> String {
    BTreeSet::from_iter(lines).into_iter().collect()
}

impl Table {
    fn describe(&self) -> String {
        sorted(
            self.matchers
                .all()
                .iter()
                .flat_map(|matcher| matcher.describe_all()),
        )
    }

    pub(crate) fn rule(
        self: &Arc<Self>,
        priority: u16,
        mask: &MatchParameters,
        value: &MatchParameters,
        actions: Vec<Action>,
    ) -> Result<Rule> {
        let calls = &self.handle.calls;
        let matcher = self.matchers.get_or_create((priority, mask.clone()), || {
            let (criteria, mut mask) = (mask.criteria(), mask.clone());
            // SAFETY: the table is live and is kept; the mask is copied.
            let handle = unsafe {
                owned!(
                    calls,
                    mlx5dv_dr_matcher_create(
                        self.handle.as_ptr(),
                        priority,
                        criteria,
                        mask.as_mut_ptr()
                    ),
                    mlx5dv_dr_matcher_destroy
                )
            }?;
            Ok(Matcher {
                handle,
                values: Mutex::default(),
                priority,
                mask,
                table: self.clone(),
            })
        })?;
        if !lock(&matcher.values).insert(value.clone()) {
            return Err(Error::DuplicateRule);
        }
        let mut entry = MatcherEntry {
            matcher,
            value: value.clone(),
        };

        let mut pointers: Vec<_> = actions
            .iter()
            .map(|action| action.handle.as_ptr())
            .collect();
        let (matcher, value) = (entry.matcher.handle.as_ptr(), entry.value.as_mut_ptr());
        // SAFETY: the matcher and the actions are live and are kept; the value is copied.
        let handle = unsafe {
            owned!(
                calls,
                mlx5dv_dr_rule_create(matcher, value, pointers.len(), pointers.as_mut_ptr()),
                mlx5dv_dr_rule_destroy
            )
        }?;
        Ok(Rule {
            handle,
            _actions: actions,
            entry,
        })
    }
}

/// Reserves one value in a matcher until it is dropped.
struct MatcherEntry {
    matcher: Arc<Matcher>,
    value: MatchParameters,
}

impl Drop for MatcherEntry {
    fn drop(&mut self) {
        lock(&self.matcher.values).remove(&self.value);
    }
}

pub(crate) struct Action {
    handle: Handle<mlx5dv_dr_action>,
    _target: Option<Target>,
}

#[expect(dead_code, reason = "each is held only to keep it alive")]
enum Target {
    Queue(Arc<Rq>),
    Tir(Arc<Tir>),
    Counter(Arc<Counter>),
    Table(Arc<Table>),
    Switch(Arc<Domain>),
}

/// Makes an [`Action`] by a call of rdma-core. `target` keeps alive the object that the call refers to,
/// if there is one.
macro_rules! action {
    ($calls:expr, $create:ident($($argument:expr),*), $target:expr) => {{
        // SAFETY: the action borrows only what it keeps.
        let handle = unsafe { owned!($calls, $create($($argument),*), mlx5dv_dr_action_destroy) }?;
        Ok(Action { handle, _target: $target })
    }};
}

impl Action {
    pub(crate) fn to_queue(queue: &Arc<Rq>) -> Result<Self> {
        let target = Some(Target::Queue(queue.clone()));
        action!(
            queue.device().calls(),
            mlx5dv_dr_action_create_dest_devx_tir(queue.tir()),
            target
        )
    }

    pub(crate) fn to_hash(tir: &Arc<Tir>) -> Result<Self> {
        let target = Some(Target::Tir(tir.clone()));
        action!(
            tir.device().calls(),
            mlx5dv_dr_action_create_dest_devx_tir(tir.as_ptr()),
            target
        )
    }

    pub(crate) fn to_table(table: &Arc<Table>) -> Result<Self> {
        let target = Some(Target::Table(table.clone()));
        action!(
            table.handle.calls,
            mlx5dv_dr_action_create_dest_table(table.handle.as_ptr()),
            target
        )
    }

    pub(crate) fn to_vport(domain: &Arc<Domain>, vport: u16) -> Result<Self> {
        let (pointer, target) = (domain.handle.as_ptr(), Some(Target::Switch(domain.clone())));
        action!(
            domain.handle.calls,
            mlx5dv_dr_action_create_dest_vport(pointer, vport.into()),
            target
        )
    }

    pub(crate) fn to_kernel(device: &Device) -> Result<Self> {
        action!(device.calls(), mlx5dv_dr_action_create_default_miss(), None)
    }

    pub(crate) fn tag(device: &Device, tag: u32) -> Result<Self> {
        action!(device.calls(), mlx5dv_dr_action_create_tag(tag), None)
    }

    pub(crate) fn count(counter: &Arc<Counter>) -> Result<Self> {
        let target = Some(Target::Counter(counter.clone()));
        action!(
            counter.device().calls(),
            mlx5dv_dr_action_create_flow_counter(counter.as_ptr(), 0),
            target
        )
    }
}

pub(crate) struct Rule {
    handle: Handle<mlx5dv_dr_rule>,
    _actions: Vec<Action>,
    entry: MatcherEntry,
}

impl Rule {
    pub(crate) fn dump(&self, what: Dump) -> Result<String> {
        let (api, matcher) = (self.handle.calls.api, &self.entry.matcher);
        let table = &matcher.table;
        Ok(match what {
            Dump::Rule => {
                dump(&self.handle, "mlx5dv_dump_dr_rule", api.mlx5dv_dump_dr_rule)?
                    + &matcher.describe(&self.entry.value)
            }
            Dump::Matcher => {
                dump(
                    &matcher.handle,
                    "mlx5dv_dump_dr_matcher",
                    api.mlx5dv_dump_dr_matcher,
                )? + &sorted(matcher.describe_all())
            }
            Dump::Table => {
                dump(
                    &table.handle,
                    "mlx5dv_dump_dr_table",
                    api.mlx5dv_dump_dr_table,
                )? + &table.describe()
            }
            Dump::Domain => table.domain.dump()?,
        })
    }
}

fn dump<T>(
    object: &Handle<T>,
    function: &'static str,
    write: unsafe extern "C" fn(*mut libc::FILE, *mut T) -> c_int,
) -> Result<String> {
    let (mut text, mut len) = (std::ptr::null_mut(), 0);
    let _guard = Calls::lock(&object.calls);
    // SAFETY: once the stream is closed, `text` is `len` bytes from `malloc` that are ours to free.
    unsafe {
        let stream = libc::open_memstream(&raw mut text, &raw mut len);
        if stream.is_null() {
            return Err(last_error("open_memstream"));
        }
        let code = write(stream, object.as_ptr());
        let written = match libc::fclose(stream) {
            0 => Ok(
                String::from_utf8_lossy(std::slice::from_raw_parts(text.cast(), len)).into_owned(),
            ),
            _ => Err(last_error("fclose")),
        };
        libc::free(text.cast());
        errno(function, code).and(written)
    }
}
