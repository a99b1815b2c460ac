//! Two DPAs add up their hosts' vectors. Each host gets the whole sum, and its CPU does no work.
//!
//! Each `rank` sums one half. It reads the peer's elements by RDMA and its own through a window,
//! and writes the sums to both hosts. An empty message then tells the peer that this half is done.

#![no_std]
#![no_main]
#![forbid(unsafe_code)]

use core::ops::Range;

use device_rt::abi::zerocopy::{FromZeros, IntoBytes};
use device_rt::rdma::{PostError, QueuePair, RemoteRegion, State};
use device_rt::{HostSlice, Next, Window, event_handler};

/// The elements of one read: as many as fit a send buffer of the default size.
const CHUNK: usize = 128;
/// The elements of a 64-byte cache line. The window and the peer must not write to the same line.
const LINE: usize = 8;

#[derive(FromZeros)]
#[zerocopy(crate = "device_rt::abi::zerocopy")]
struct Progress {
    /// How many of this half's elements have been asked for, and how many are summed.
    requested: usize,
    summed: usize,
    has_told_peer: bool,
    peer_is_done: bool,
}

#[event_handler]
fn allreduce(
    link: &mut QueuePair,
    window: &mut Window,
    rank: u32,
    input: &HostSlice<u64>,
    output: &HostSlice<u64>,
    peer_input: RemoteRegion,
    peer_output: RemoteRegion,
    #[state] progress: &mut Progress,
) -> Next {
    match link.state() {
        State::Ready => {}
        State::Failed(error) => panic!("the link has failed: {error}"),
        _ => return Next::Sleep,
    }
    let middle = (input.len() / 2).next_multiple_of(LINE).min(input.len());
    let half = if rank == 0 {
        0..middle
    } else {
        middle..input.len()
    };
    let chunk = |done: usize| -> Range<usize> {
        half.start + done..half.end.min(half.start + done + CHUNK)
    };
    let offset = |chunk: &Range<usize>| (chunk.start * size_of::<u64>()) as u64;
    let (mut rx, mut tx) = link.split();

    while let Some(read) = tx.completion() {
        let chunk = chunk(progress.summed);
        let (mut sums, mut own) = ([0u64; CHUNK], [0; CHUNK]);
        let sums = &mut sums[..chunk.len()];
        sums.as_mut_bytes()
            .copy_from_slice(read.result().expect("the link is up"));
        window
            .bind(input)
            .read(chunk.start, &mut own[..chunk.len()]);
        sums.iter_mut()
            .zip(own)
            .for_each(|(sum, own)| *sum = sum.wrapping_add(own));

        window.bind(output).write(chunk.start, sums);
        let write = tx.write(peer_output.at(offset(&chunk)), sums.as_bytes());
        write.post().expect("the read has left its block free");
        progress.summed += chunk.len();
    }

    while progress.requested < half.len() {
        let chunk = chunk(progress.requested);
        match tx
            .read(
                peer_input.at(offset(&chunk)),
                chunk.len() * size_of::<u64>(),
            )
            .post()
        {
            Ok(()) => progress.requested += chunk.len(),
            Err(PostError::Full) => break,
            Err(error) => panic!("cannot read: {error}"),
        }
    }

    // Requests take effect in order, so the message arrives after the sums.
    if progress.summed == half.len() && !progress.has_told_peer {
        progress.has_told_peer = tx.send(b"").post().is_ok();
    }
    progress.peer_is_done |= rx.receive().is_some();
    if progress.has_told_peer && progress.peer_is_done {
        Next::Finish
    } else {
        Next::Sleep
    }
}
