//! Checks the timing model against what others have measured on cards.

mod bench;
mod loops;
mod packets;

use anyhow::{Context, Result};
use dpa_sim::{Model, Work};

pub use packets::Reflector;

/// Where a kernel's buffers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Memory {
    /// The DPA's heap.
    Heap,
    /// The memory of the Arm cores.
    Arm,
    /// The host's.
    Host,
}

/// One published measurement.
#[derive(Clone, Copy, Debug)]
pub struct Point {
    /// It starts with its kernel's name.
    pub id: &'static str,
    /// How many threads ran.
    pub threads: u32,
    /// Where their buffers were.
    pub memory: Memory,
    /// The size of the buffer, the frame or the payload.
    pub bytes: u64,
    /// What was measured.
    pub value: f64,
    /// Its unit.
    pub unit: &'static str,
}

/// What the model estimates for a point, in the point's unit.
#[derive(Clone, Copy, Debug)]
pub struct Outcome {
    /// The estimate.
    pub value: f64,
    /// Its range.
    pub range: [f64; 2],
    /// The threads' exact counts, and the steps or frames that they were for.
    pub work: (Work, u64),
}

/// How a kernel was used in choosing the model's parameters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// A constant was read from it.
    Source,
    /// Free parameters were fitted on it.
    Fitted,
    /// It was run only after the parameters were fixed.
    HeldOut,
}

/// The points of one kernel that are judged together.
#[derive(Clone, Copy, Debug)]
pub struct Group {
    /// The kernel's name, with which its points' ids start.
    pub kernel: &'static str,
    /// Which of its points.
    pub part: &'static str,
    /// How it was used in choosing the model's parameters.
    pub role: Role,
    /// The most that its median error should be, in per cent.
    pub target: Option<u32>,
    includes: fn(&Point) -> bool,
    run: fn(&Point, &Model) -> Result<Outcome>,
}

macro_rules! groups {
    ($($kernel:literal $part:literal $role:ident $target:expr, $includes:expr, $run:path;)+) => {
        /// Every published kernel that has been rewritten here.
        pub const GROUPS: &[Group] = &[$(Group {
            kernel: $kernel,
            part: $part,
            role: Role::$role,
            target: $target,
            includes: $includes,
            run: $run,
        }),+];
    };
}

groups! {
    "hash-loop" "" Source Some(15), |_| true, loops::hash;
    "hash-once" "" Source Some(15), |_| true, loops::hash_once;
    "mul-scaling" "" Source Some(15), |_| true, loops::multiply;
    "core-sharing" "" Source Some(15), |_| true, loops::share;
    "chase" "" Fitted Some(15), |_| true, loops::chase;
    "line-read" "one thread" HeldOut Some(15), |it| it.threads == 1, loops::read_lines;
    "line-read" "190 threads" Source None, |it| it.threads > 1, loops::read_lines;
    "stream-read" "one thread" HeldOut Some(15), |it| it.threads == 1, loops::read_words;
    "stream-read" "32 to 190 threads" Source None, |it| it.threads > 1, loops::read_words;
    "stream-write" "" Fitted None, |_| true, loops::write_words;
    "landing" "" HeldOut None, |_| true, packets::landing;
    "receive" "heap buffers" Fitted Some(30), |it| it.memory == Memory::Heap, packets::receive;
    "receive" "Arm or host buffers" Source None, |it| it.memory != Memory::Heap, packets::receive;
    "send" "heap buffers" Fitted Some(30), |it| it.memory == Memory::Heap, packets::send;
    "send" "Arm or host buffers" Source None, |it| it.memory != Memory::Heap, packets::send;
    "reflect" "heap buffers" HeldOut Some(30), |it| it.memory == Memory::Heap, packets::reflect;
    "reflect" "Arm or host buffers" HeldOut None, |it| it.memory != Memory::Heap, packets::reflect;
    "gather" "" HeldOut Some(30), |_| true, packets::gather;
}

/// All of `tests/published.csv`.
///
/// # Panics
/// If a line of it is malformed.
pub fn points() -> impl Iterator<Item = Point> {
    let parse = |line: &'static str| {
        let [id, threads, memory, bytes, value, unit, _] = line.split(',').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        Some(Point {
            id,
            threads: threads.parse().ok()?,
            memory: match memory {
                "heap" => Memory::Heap,
                "arm" => Memory::Arm,
                "host" => Memory::Host,
                _ => return None,
            },
            bytes: bytes.parse().ok()?,
            value: value.parse().ok()?,
            unit,
        })
    };
    let lines = include_str!("../../published.csv").lines();
    lines
        .filter(|line| !line.starts_with('#'))
        .map(move |line| parse(line).expect(line))
}

impl Group {
    /// Its points.
    pub fn points(&self) -> impl Iterator<Item = Point> {
        points().filter(|point| point.id.starts_with(self.kernel) && (self.includes)(point))
    }

    /// Runs the kernel as it ran for `point`.
    pub fn run(&self, point: &Point, model: &Model) -> Result<Outcome> {
        (self.run)(point, model).context(point.id)
    }
}

impl Point {
    /// By how many per cent an estimate is above the measurement.
    pub fn error(&self, outcome: &Outcome) -> f64 {
        100.0 * (outcome.value / self.value - 1.0)
    }
}

/// The median of the errors' absolute values.
pub fn median(errors: impl IntoIterator<Item = f64>) -> f64 {
    let mut sizes = Vec::from_iter(errors.into_iter().map(f64::abs));
    sizes.sort_by(f64::total_cmp);
    (sizes[sizes.len() / 2] + sizes[(sizes.len() - 1) / 2]) / 2.0
}
