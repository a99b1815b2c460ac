//! Fills the table of `kv-cache`, and receives the keys that missed.

use std::collections::VecDeque;
use std::time::Duration;

use device_examples::kv::Update;
pub use device_examples::kv::{CAPACITY, Key, PORT, Value};
use dpa_host::{FromDevice, Match, PortConfig, Program, Result, RingConfig, Thread, ToDevice};

/// The device half.
pub const ELF: &[u8] = elf!("kv-cache");

/// A thread that takes this long to empty its ring is stuck.
const LIMIT: Duration = Duration::from_secs(1);

/// A running cache.
#[derive(Debug)]
pub struct KvCache {
    thread: Thread,
    updates: ToDevice<Update>,
    misses: FromDevice<Key>,
    /// What the device holds, oldest first.
    keys: VecDeque<Key>,
}

impl KvCache {
    /// Starts an empty cache, and steers its UDP port to it.
    pub fn start(program: &Program) -> Result<Self> {
        let updates = ToDevice::new(program, &RingConfig::default())?;
        let misses = FromDevice::new(program, &RingConfig::default())?;
        let thread = program
            .thread("kv_cache")?
            .port("port", &PortConfig::default())?
            .bind("updates", &updates)?
            .bind("misses", &misses)?
            .start()?;
        let requests = Match::all().ip_version(4).udp_dport(PORT);
        thread.receive_queue("port")?.steer(&requests)?;
        Ok(Self {
            thread,
            updates,
            misses,
            keys: VecDeque::new(),
        })
    }

    /// The thread that answers.
    pub fn thread(&self) -> &Thread {
        &self.thread
    }

    /// Stores a value. In a full cache, a new key takes the place of the oldest.
    pub fn put(&mut self, key: Key, value: Value) -> Result<()> {
        if !self.keys.contains(&key) {
            if self.keys.len() == CAPACITY {
                self.remove(self.keys[0])?;
            }
            self.keys.push_back(key);
        }
        self.updates.send(&[Update::put(key, value)], LIMIT)
    }

    /// Forgets a key.
    pub fn remove(&mut self, key: Key) -> Result<()> {
        self.keys.retain(|other| *other != key);
        self.updates.send(&[Update::remove(key)], LIMIT)
    }

    /// Waits until replies show every change so far.
    pub fn flush(&mut self) -> Result<()> {
        self.updates.flush(LIMIT)
    }

    /// The keys that have missed since the last time, in order. Those beyond the 1024 that the ring
    /// holds are left out.
    pub fn misses(&mut self) -> Result<Vec<Key>> {
        self.misses.try_receive(usize::MAX)
    }
}
