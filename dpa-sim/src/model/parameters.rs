//! The numbers of the model.

use serde::{Deserialize, Serialize};

use crate::config::ConfigError;

/// What things cost on a card, for [`Config::model`](crate::Config::model).
///
/// The default is a BlueField-3 as others have measured it; `docs/estimate.md` has the sources.
/// Costs are cycles of the whole instruction, and rates are millions a second for the whole chip.
/// A cost that is `None` has never been measured, so it is [counted](crate::Unmeasured) and costs
/// nothing. What a file leaves out keeps its default.
///
/// ```
/// let model: dpa_sim::Model = serde_json::from_str(r#"{"wire_gbps": 200, "atomic": 60}"#)?;
/// assert_eq!((model.wire_gbps, model.taken_branch), (200, 15));
/// # Ok::<(), serde_json::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Model {
    /// Where the numbers come from, for reports.
    pub source: String,
    /// The cores' clock.
    pub clock_mhz: u32,
    /// Any instruction that has no cost of its own, such as an addition or a branch not taken.
    pub instruction: u32,
    /// A taken branch, a jump, a call or a return.
    pub taken_branch: u32,
    /// A multiplication.
    pub multiply: u32,
    /// A division or a remainder.
    pub divide: u32,

    /// A load that hits L1.
    pub load: u32,
    /// A load from L2.
    pub l2_load: u32,
    /// A load from L3.
    pub l3_load: u32,
    /// A load of device memory from the Arm's cache, which lies behind L3.
    pub far_load: u32,
    /// A load of device memory that no cache holds.
    pub dram_load: u32,
    /// A store.
    pub store: u32,
    /// What a store takes more if its line is not in L1, wherever else it is.
    pub store_miss: u32,
    /// Whether a store to a doorbell record always misses, since the NIC keeps reading that line.
    pub records_miss: bool,

    /// What `fence w,w` takes more after a store.
    pub write_fence: u32,
    /// What a store to the outbox takes more.
    pub doorbell: u32,
    /// While `write_fence` and `doorbell` are known only as a sum, the least and the most that the
    /// sum may be.
    pub fence_and_doorbell: Option<[u32; 2]>,
    /// What `fence o,o` takes more after a store through a window.
    pub window_fence: u32,
    /// What `fence r,r` takes more.
    pub read_fence: Option<u32>,
    /// What `fence i,i` takes more when it drops a line.
    pub window_invalidation: Option<u32>,
    /// What an atomic takes more than a load and a store.
    pub atomic: Option<u32>,
    /// From an event to the first instruction of a thread that slept.
    pub wake_up: Option<u32>,
    /// From the end of an activation that asks to run again to the start of the next.
    pub retrigger: Option<u32>,
    /// Any other system call.
    pub system_call: Option<u32>,

    /// The lines of each thread's L1.
    pub l1_lines: u32,
    /// How many of L1's lines stay for as long as they are used, while new lines pass through the
    /// others. With 0, any line may be evicted.
    pub l1_kept_lines: u32,
    /// The size of L2.
    pub l2_kib: u32,
    /// The size of L3, which holds what leaves L2.
    pub l3_kib: u32,
    /// The memory of the Arm cores, through a window.
    pub arm: FarMemory,
    /// The memory of the host, through a window.
    pub host: FarMemory,

    /// How many execution units are one core, which issues an instruction a cycle for them all.
    pub units_per_core: u32,
    /// For how long a store occupies its core.
    pub core_store: u32,
    /// For how long a store through a window occupies its core.
    pub core_window_store: u32,
    /// The rate of lines read from L2 or beyond.
    pub l2_rate: u32,
    /// The rate of lines read from L3 or beyond.
    pub l3_rate: u32,
    /// The rate of lines of device memory read from beyond L3.
    pub dram_read_rate: u32,
    /// The rate of lines of device memory written beyond L3.
    pub dram_write_rate: u32,
    /// The rate of lines that the NIC writes into the heap. A CQE is one.
    pub nic_heap_rate: u32,
    /// The speed of all ports together.
    pub wire_gbps: u32,

    /// How far every figure may be off, in either direction.
    pub margin_percent: u32,
    /// The margin for a loop that takes frames in batches, since nobody has published the times of
    /// one.
    pub batch_margin_percent: u32,
    /// How much longer threads may take that use windows at the same time.
    pub crowded_window_percent: u32,
}

/// Memory that threads reach through a window. On their side only L1 caches it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct FarMemory {
    /// How much its own processor's cache holds for the DPA.
    pub cache_kib: u32,
    /// A load from that cache.
    pub cached_load: u32,
    /// Any other load.
    pub dram_load: u32,
    /// The rate of lines that threads read.
    pub read_rate: u32,
    /// The rate of lines that threads write.
    pub write_rate: u32,
    /// The rate of frames that the NIC receives into it.
    pub receive_rate: u32,
}

impl Default for Model {
    fn default() -> Self {
        Self {
            source: "published measurements of BlueField-3".to_owned(),
            clock_mhz: 1800,
            instruction: 2,
            taken_branch: 15,
            multiply: 8,
            divide: 70,
            load: 6,
            l2_load: 54,
            l3_load: 118,
            far_load: 590,
            dram_load: 820,
            store: 10,
            store_miss: 32,
            records_miss: true,
            write_fence: 200,
            doorbell: 200,
            fence_and_doorbell: Some([400, 700]),
            window_fence: 190,
            read_fence: None,
            window_invalidation: None,
            atomic: None,
            wake_up: None,
            retrigger: None,
            system_call: None,
            l1_lines: 16,
            l1_kept_lines: 8,
            l2_kib: 1536,
            l3_kib: 3072,
            arm: FarMemory {
                cache_kib: 8192,
                cached_load: 393,
                dram_load: 560,
                read_rate: 312,
                write_rate: 219,
                receive_rate: 60,
            },
            host: FarMemory {
                cache_kib: 5120,
                cached_load: 1280,
                dram_load: 1620,
                read_rate: 112,
                write_rate: 219,
                receive_rate: 95,
            },
            units_per_core: 16,
            core_store: 7,
            core_window_store: 12,
            l2_rate: 3200,
            l3_rate: 360,
            dram_read_rate: 150,
            dram_write_rate: 390,
            nic_heap_rate: 110,
            wire_gbps: 400,
            margin_percent: 15,
            batch_margin_percent: 30,
            crowded_window_percent: 60,
        }
    }
}

impl Model {
    /// Refuses a parameter that is out of its range, as [`Simulator::new`](crate::Simulator::new)
    /// does.
    pub fn check(&self) -> Result<(), ConfigError> {
        /// Far above anything real, and low enough that no sum overflows.
        const MAX: u32 = 1_000_000;
        const MAX_KIB: u32 = 256 << 10;
        macro_rules! within {
            ($($least:expr, $most:expr => $($($field:ident).+),+;)+) => {$($(
                let value: Option<u32> = self.$($field).+.into();
                if value.is_some_and(|value| !($least..=$most).contains(&value)) {
                    let range = format!("from {} to {}", $least, $most);
                    return Err(ConfigError::must_be(stringify!($($field).+), range));
                }
            )+)+};
        }
        within! {
            100, 10_000 => clock_mhz;
            1, 100 => instruction;
            self.instruction, MAX => taken_branch, multiply, divide, load, store;
            self.load, MAX => l2_load, l3_load, far_load, dram_load,
                arm.cached_load, arm.dram_load, host.cached_load, host.dram_load;
            0, MAX => store_miss, write_fence, doorbell, window_fence, read_fence,
                window_invalidation, atomic, wake_up, retrigger, system_call, core_store,
                core_window_store;
            1, 64 => l1_lines;
            0, self.l1_lines - 1 => l1_kept_lines;
            1, MAX_KIB => l2_kib, l3_kib, arm.cache_kib, host.cache_kib;
            1, MAX => units_per_core, l2_rate, l3_rate, dram_read_rate, dram_write_rate,
                nic_heap_rate, wire_gbps, arm.read_rate, arm.write_rate, arm.receive_rate,
                host.read_rate, host.write_rate, host.receive_rate;
            0, 90 => margin_percent, batch_margin_percent;
            0, 1000 => crowded_window_percent;
        }
        // With a sum outside this range, an estimate would lie outside its own range.
        let sum = self.write_fence + self.doorbell;
        match self.fence_and_doorbell {
            Some([least, most]) if !(least..=most).contains(&sum) => {
                Err(ConfigError::FenceAndDoorbell { least, most })
            }
            _ => Ok(()),
        }
    }
}
