//! A hash table whose entries expire when they are idle.

use core::fmt;

use core::time::Duration;

use dpa_abi::flow_table::{Aligned, Bucket, Record};
use dpa_abi::manifest::Need;
use dpa_abi::{Instant, Plain};

use crate::entry::slot::{Shared, Slot};
use crate::shared::SliceSlot;

/// The most buckets that are tried for one key, which bounds the work for a frame.
const MAX_PROBES: u32 = 64;

/// Values by key, which expire when they are idle. No thread has to sweep it.
///
/// The host chooses its size, can list it, and gives it to one thread or to many. Each entry has a
/// lock of its own. Keys are compared by their bytes.
///
/// ```
/// use device_rt::packet::Flow;
/// use device_rt::time::Duration;
/// use device_rt::{Clock, FlowTable, Next, Port, event_handler};
///
/// /// Passes ten frames of a flow, and more once it has been silent for a minute.
/// #[event_handler]
/// fn first_ten(port: &mut Port, clock: &mut Clock, seen: &FlowTable<Flow, u64>) -> Next {
///     let seen = seen.at(clock.recent(), Duration::from_secs(60));
///     port.receive(|mut frame| {
///         let Ok(flow) = Flow::of(frame.bytes_mut()) else {
///             return frame.discard();
///         };
///         let count = seen.find_or_insert(&flow, || 0, |entry| {
///             *entry.value += 1;
///             *entry.value
///         });
///         match count {
///             Ok(..=10) => frame.send(),
///             _ => frame.discard(),
///         }
///     });
///     Next::Sleep
/// }
/// ```
#[repr(transparent)]
pub struct FlowTable<K, V>(SliceSlot<Bucket<K, V>>);

/// A [`FlowTable`] at one instant. Its closures run with an entry locked, so they must not use the table.
#[derive(Clone, Copy)]
pub struct Flows<'t, K, V> {
    /// Their number is a power of two.
    buckets: &'t [Bucket<K, V>],
    now: Instant,
    /// When an entry that is used now expires.
    new_expiry: Instant,
}

/// An entry of a [`FlowTable`], locked.
#[non_exhaustive]
pub struct FlowEntry<'e, K, V> {
    /// Its key.
    pub key: &'e K,
    /// Its value.
    pub value: &'e mut V,
    /// When it expires. Set it to give this entry another expiry, or to [`Instant::ZERO`] to remove
    /// it.
    pub expires: &'e mut Instant,
    /// Its bucket's index, below the table's capacity. It is unique, and fixed for the entry's
    /// life.
    pub index: usize,
}

/// There is no free bucket for a new key. That is very rare until three quarters of the table are
/// in use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TableFull;

impl fmt::Display for TableFull {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the flow table is full")
    }
}

impl core::error::Error for TableFull {}

impl<K: Plain, V: Plain> FlowTable<K, V> {
    /// How many buckets it has: a power of two.
    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.0.elements().len()
    }

    /// A view of the table at the time `now`. An entry that is used through it expires `idle`
    /// later.
    #[inline(always)]
    pub fn at(&self, now: Instant, idle: Duration) -> Flows<'_, K, V> {
        let buckets = self.0.elements();
        // Lets the compiler drop the bounds check of each masked index.
        assert!(!buckets.is_empty());
        // A new entry must expire after `now`, or `find_or_insert` would never find it.
        let now = now.min(Instant::NEVER - Duration::from_nanos(1));
        Flows {
            buckets,
            now,
            new_expiry: now + idle.max(Duration::from_nanos(1)),
        }
    }

    /// A view in which entries stay until they are removed, so no clock is needed. Do not mix it
    /// with [`at`](Self::at): an entry that had expired would be found again, and never expire.
    #[inline(always)]
    pub fn without_expiry(&self) -> Flows<'_, K, V> {
        self.at(Instant::ZERO, Duration::MAX)
    }
}

impl<K: Plain, V: Plain> Flows<'_, K, V> {
    /// Renews the entry for `key`, and lends it to `use_entry`; `None` if there is no such entry.
    #[inline(always)]
    pub fn find<R>(
        &self,
        key: &K,
        mut use_entry: impl FnMut(FlowEntry<'_, K, V>) -> R,
    ) -> Option<R> {
        self.search(Aligned(*key), &mut use_entry)
    }

    /// As [`find`](Self::find), after adding an entry if there is none. `first` gives its value,
    /// and is called once for each entry that is added.
    ///
    /// # Errors
    ///
    /// If `key` has no entry, and there is no free bucket for one.
    #[inline(always)]
    pub fn find_or_insert<R>(
        &self,
        key: &K,
        mut first: impl FnMut() -> V,
        mut use_entry: impl FnMut(FlowEntry<'_, K, V>) -> R,
    ) -> Result<R, TableFull> {
        let key = Aligned(*key);
        loop {
            if let Some(result) = self.search(key, &mut use_entry) {
                return Ok(result);
            }
            core::hint::cold_path();
            first = insert(
                self.buckets,
                copy_via_registers(key),
                first,
                self.now,
                self.new_expiry,
            )?;
        }
    }

    /// Lends the entry with this [`index`](FlowEntry::index), without renewing it; `None` if there is none.
    #[inline(always)]
    pub fn at_index<R>(
        &self,
        index: usize,
        use_entry: impl FnOnce(FlowEntry<'_, K, V>) -> R,
    ) -> Option<R> {
        let lend = |record: &mut Record<K, V>| {
            (record.expires > self.now).then(|| use_entry(entry(record, index)))
        };
        self.buckets.get(index)?.with_record(lend)
    }

    #[inline(always)]
    fn search<R>(
        &self,
        key: Aligned<K>,

        use_entry: &mut impl FnMut(FlowEntry<'_, K, V>) -> R,
    ) -> Option<R> {
        let mask = self.buckets.len() - 1;
        let (mut index, mut step) = (hash(key) & mask, 0);
        loop {
            let found = self.buckets[index & mask].with_record(
                #[inline(always)]
                |record| {
                    if !is_same(record.key, key) || record.expires <= self.now {
                        return None;
                    }
                    record.expires = self.new_expiry;
                    Some(use_entry(entry(record, index & mask)))
                },
            );
            // The key's home bucket is recomputed from the step, so that a hit on the first probe
            // does not pay for keeping it.
            let home = index.wrapping_sub(probe_offset(step)) & mask;
            if found.is_some() || step >= self.buckets[home].reach() {
                return found;
            }
            step += 1;
            index = (home + probe_offset(step)) & mask;
        }
    }
}

/// The offset of probe `step` from a key's home bucket. This is quadratic probing, which visits
/// every bucket of a power-of-two table and forms no long clusters.
#[inline(always)]
fn probe_offset(step: u32) -> usize {
    (step * (step + 1) / 2) as usize
}

#[inline(always)]
fn entry<K, V>(record: &mut Record<K, V>, index: usize) -> FlowEntry<'_, K, V> {
    FlowEntry {
        key: &record.key.0,
        value: &mut record.value.0,
        expires: &mut record.expires,
        index,
    }
}

/// Adds an entry for `key`, unless another thread has just done so. `first` is passed by value and
/// returned, because passing a reference would cost every search a store to the stack.
#[cold]
#[inline(never)]
fn insert<K: Plain, V: Plain, F: FnMut() -> V>(
    buckets: &[Bucket<K, V>],
    key: Aligned<K>,
    mut first: F,
    now: Instant,
    expires: Instant,
) -> Result<F, TableFull> {
    let mask = buckets.len() - 1;
    let home = hash(key) & mask;

    let bucket_at = |step: u32| &buckets[(home + probe_offset(step)) & mask];

    buckets[home].with_reach(|reach| {
        let mut farthest = 0;
        for step in 0..=*reach {
            let is_there = bucket_at(step).with_record(|record| {
                if record.expires == Instant::ZERO || hash(record.key) & mask != home {
                    return false;
                }
                if record.expires <= now {
                    // Remove it, or a thread with an older reading of the clock could renew it, and
                    // the key would have two entries.
                    record.expires = Instant::ZERO;
                    return false;
                }
                farthest = step;
                is_same(record.key, key)
            });
            if is_there {
                return Ok(());
            }
        }
        let mut claim = |record: &mut Record<K, V>| {
            let is_free = record.expires <= now;
            if is_free {
                *record = Record {
                    expires,
                    key,
                    value: Aligned(first()),
                };
            }
            is_free
        };
        let step = (0..MAX_PROBES)
            .take(buckets.len())
            .find(|&step| bucket_at(step).with_record(&mut claim));
        *reach = farthest.max(step.ok_or(TableFull)?);
        Ok(())
    })?;
    Ok(first)
}

#[inline(always)]
fn words<K: Plain>(key: &Aligned<K>) -> impl Iterator<Item = u64> {
    let (whole, rest) = key.0.as_bytes().as_chunks();
    let last = (!rest.is_empty()).then(|| {
        rest.iter()
            .fold(0, |word, &byte| word << 8 | u64::from(byte))
    });
    whole
        .iter()
        .map(|&word| u64::from_ne_bytes(word))
        .chain(last)
}

/// Copies `key` word by word through registers. Passing the key itself to `insert` would make the
/// compiler keep it in memory for every search.
#[inline(always)]
fn copy_via_registers<K: Plain>(key: Aligned<K>) -> Aligned<K> {
    let mut copy = Aligned(K::new_zeroed());
    let (whole, rest) = copy.0.as_mut_bytes().as_chunks_mut();
    let (from_whole, from_rest) = key.0.as_bytes().as_chunks();
    for (to, &from) in whole.iter_mut().zip(from_whole) {
        *to = (crate::raw::opaque(u64::from_ne_bytes(from) as *mut u8) as u64).to_ne_bytes();
    }
    rest.copy_from_slice(from_rest);
    copy
}

#[inline(always)]
fn is_same<K: Plain>(one: Aligned<K>, other: Aligned<K>) -> bool {
    words(&one).eq(words(&other))
}

/// A folded multiply: the XOR of a 128-bit product's two halves depends on every bit of the word.
#[inline(always)]
fn hash<K: Plain>(key: Aligned<K>) -> usize {
    let mix = |hash: u64, word: u64| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    words(&key).fold(0, mix) as usize
}

impl<K: Plain, V: Plain> Slot for FlowTable<K, V> {
    const NEED: Need = Bucket::<K, V>::NEED;
    const IN_RPC: bool = true;
}

impl<K: Plain, V: Plain> Shared for FlowTable<K, V> {
    type Slot = Self;

    #[inline(always)]
    fn lend(slot: &Self) -> &Self {
        slot
    }
}
