//! Kernels that others have timed on cards, rewritten from their descriptions.
//!
//! They test the timing model, and are not examples: they leave out the fences that the originals
//! leave out.

#![no_std]
#![no_main]

mod loops;
mod packets;

use device_rt::abi::MemoryKey;
use device_rt::raw::{self, Entity, fence};
use device_rt::{Next, event_handler, rpc, time};
use test_programs::published::{Job, Queues};

/// Runs a job twice. It polls `job.go` before each run, so that all threads start together.
#[event_handler]
fn work(job: Job, #[state] runs: &mut u64, #[state] place: &mut u64) -> Next {
    // SAFETY: the host keeps all that the job names, and gives each thread its own part.
    unsafe {
        let Some(&turns) = job.turns.get(*runs as usize) else {
            return Next::Sleep;
        };
        if (job.go as *const u64).read_volatile() == *runs {
            return Next::Again;
        }
        let (start, is_first) = (bind_buffer(job.address, job.key), *runs == 0);
        match job.kernel {
            Job::CHASE if is_first => {
                loops::link(start, job.bytes);
                *place = loops::chase(start, turns);
            }
            _ if turns == 0 => {}
            Job::HASH => *place = loops::hash(turns).into(),
            Job::MULTIPLY => loops::multiply(start, turns),
            Job::SHARE => loops::share(turns),
            Job::CHASE => *place = loops::chase(*place, turns),
            Job::READ_LINES => loops::read::<64>(start, job.bytes, turns),
            Job::READ_WORDS => loops::read::<8>(start, job.bytes, turns),
            Job::WRITE_WORDS => loops::write(start, job.bytes),
            Job::SEND => packets::send(packets::open(start, is_first), turns),
            _ => packets::gather(packets::open(start, is_first), turns),
        }
        fence::window_write_back();
        *runs += 1;
        (job.done as *mut u64).write_volatile(*runs);
    }
    Next::Again
}

/// The published kernel spins for ever. This one sleeps when its ring is empty, once in 128 frames.
#[event_handler]
fn serve(queues: u64, reflects: u64, #[state] has_started: &mut bool) -> Next {
    let is_first = !core::mem::replace(has_started, true);
    // SAFETY: the host made these queues for this thread alone.
    unsafe {
        let queues: *mut Queues = packets::open(queues, is_first);
        match reflects {
            0 => packets::receive(queues),
            _ => packets::reflect(queues),
        }
        packets::arm(queues);
    }
    Next::Sleep
}

#[rpc]
fn hash_once(words: [u32; 3]) -> u64 {
    let [a, b, c] = words.map(loops::pin);
    let start = time::cycles();
    loops::pin(loops::mix(loops::pin(a), loops::pin(b), loops::pin(c)));
    time::cycles() - start
}

#[rpc]
fn flush_caches(address: u64, bytes: u64) {
    // SAFETY: the host names a buffer of its own.
    unsafe { loops::read::<64>(address, bytes, 1) }
}

/// The cycles of a load from each line of a frame of 1 KiB.
#[rpc]
fn time_lines(frame: u64) -> [u64; 16] {
    core::array::from_fn(|line| {
        fence::acquire();
        let start = time::cycles();
        // SAFETY: the host names a receive buffer.
        unsafe { (frame as *const u64).add(8 * line).read_volatile() };
        time::cycles() - start
    })
}

/// # Safety
///
/// Nothing else uses the first window.
unsafe fn bind_buffer(address: u64, key: u64) -> u64 {
    if key == 0 {
        return address;
    }
    // SAFETY: passed on from the caller.
    unsafe { raw::bind_window(Entity::First, MemoryKey(key as u32)) };
    raw::window_pointer(Entity::First, address) as u64
}
