//! Regions and packet buffers in a dma-buf.

#![no_std]
#![no_main]

use device_rt::rdma::{DmaBufRegion, QueuePair, RemoteRegion};
use device_rt::{
    Checksums, DmaBufReceiveQueue, DmaBufSendQueue, FromHost, HostSlice, Next, SendError,
    SendQueue, ToHost, Window, event_handler, rpc,
};

/// Each order is: whether to write or read, the first element of `own`, the number of elements, and
/// the offset at the peer.
#[event_handler]
fn mover(
    link: &mut QueuePair,
    own: &DmaBufRegion<u32>,
    peer: RemoteRegion,
    orders: &mut FromHost<[u64; 4]>,
) -> Next {
    let mut tx = link.sender();
    assert!(own.span(0..own.len() + 1).is_none());
    while let Some([writes, first, count, offset]) = orders.receive() {
        let span = own.span(first as usize..(first + count) as usize).unwrap();
        match writes {
            0 => tx.read_into(peer.at(offset), span).post().unwrap(),
            _ => tx.write(peer.at(offset), span).post().unwrap(),
        }
    }
    while tx.completion().is_some() {}
    Next::Sleep
}

/// Reports each frame's number, offset and length. Each verdict from the host is a frame's number
/// and how many of its bytes to send; 0 drops it.
#[event_handler]
fn feed(
    rx: &mut DmaBufReceiveQueue,
    tx: &mut SendQueue,
    arrived: &mut ToHost<[u64; 3]>,
    verdicts: &mut FromHost<[u64; 2]>,
) -> Next {
    while tx.has_room()
        && let Some([number, len]) = verdicts.receive()
    {
        match rx.forward(number, len as usize, Checksums::Keep, tx) {
            Err(SendError::Empty) => rx.release_through(number),
            outcome => outcome.unwrap(),
        }
    }
    while let Some(frame) = rx.receive() {
        arrived
            .send([frame.number, frame.offset, frame.len as u64])
            .unwrap();
    }
    Next::Sleep
}

/// Sends a frame of each length. Reports how many have completed, and where the next must be.
#[event_handler]
fn emit(
    tx: &mut DmaBufSendQueue,
    lengths: &mut FromHost<u64>,
    progress: &mut ToHost<[u64; 2]>,
    #[state] reported: &mut u64,
) -> Next {
    assert!(tx.send(1 << 16, Checksums::Keep) == Err(SendError::TooLong));
    while let Some(len) = lengths.receive() {
        tx.send(len as usize, Checksums::Keep).unwrap();
    }
    let completed = tx.completed();
    if core::mem::replace(reported, completed) != completed {
        progress.send([completed, tx.offset_of(tx.sent())]).unwrap();
    }
    Next::Sleep
}

/// Does what the types forbid: loads through a window, by any key.
#[rpc]
fn peek(window: &mut Window, address: u64, key: u64) -> u64 {
    // SAFETY: none; the simulator must refuse the load.
    let slice = unsafe { core::mem::transmute::<[u64; 3], HostSlice<u64>>([address, 1, key]) };
    let mut word = [0];
    window.bind(&slice).read(0, &mut word);
    word[0]
}
