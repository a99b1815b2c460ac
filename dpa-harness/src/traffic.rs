//! The frames that go in.

use std::fs::File;
use std::path::Path;
use std::time::Duration;

use dpa_wire::capture;

use crate::{Error, Result};

/// Frames for the simulated wires. Any list of byte strings converts into it.
///
/// They come in bursts, as fast as the threads take them, unless they are to come
/// [at their times](Self::at_their_times).
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Traffic {
    pub(crate) arrivals: Vec<Arrival>,
}

#[derive(Clone, Debug)]
pub(crate) struct Arrival {
    pub(crate) bytes: Vec<u8>,
    pub(crate) time: Duration,
    pub(crate) is_timed: bool,
    pub(crate) device: usize,
}

impl Traffic {
    /// Frames that come at their times, counted from that of the first.
    pub fn timed(frames: impl IntoIterator<Item = (Duration, impl AsRef<[u8]>)>) -> Self {
        let arrival = |(time, bytes): (_, _)| Arrival {
            is_timed: true,
            ..Arrival::new(AsRef::as_ref(&bytes), time)
        };
        Self {
            arrivals: frames.into_iter().map(arrival).collect(),
        }
    }

    /// The frames of a pcap or pcapng capture, gzipped or not.
    ///
    /// A frame check sequence that the capture declares is stripped. A note on standard error tells of
    /// that, of made-up Ethernet headers and of snapped frames.
    pub fn read(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let file = File::open(path).map_err(|cause| Error::Open {
            path: path.to_owned(),
            cause,
        })?;
        let unreadable = |cause: capture::Error| Error::Capture {
            path: path.to_owned(),
            cause: cause.into(),
        };
        let mut reader = capture::Reader::new(file).map_err(unreadable)?;
        let mut arrivals = Vec::new();
        while let Some(frame) = reader.next_frame().map_err(unreadable)? {
            arrivals.push(Arrival::new(frame.bytes, frame.time));
        }
        let tally = reader.tally();
        if tally.cut_off {
            return Err(Error::CutOff {
                path: path.to_owned(),
                frames: tally.frames,
            });
        }
        for note in tally.notes(&path.display().to_string()) {
            eprintln!("note: {note}");
        }
        Ok(Self { arrivals })
    }

    /// Has each frame of a capture come when its timestamp says, counted from the first.
    pub fn at_their_times(mut self) -> Self {
        for arrival in &mut self.arrivals {
            arrival.is_timed = true;
        }
        self
    }

    /// Puts the frames on the wire of this device, instead of the first one's.
    pub fn on_device(mut self, index: usize) -> Self {
        for arrival in &mut self.arrivals {
            arrival.device = index;
        }
        self
    }

    /// Interleaves two lists by their times. Each keeps its own order.
    pub fn merge(self, other: impl Into<Self>) -> Self {
        let mut theirs = other.into().arrivals.into_iter().peekable();
        let mut arrivals = Vec::new();
        for ours in self.arrivals {
            while let Some(earlier) = theirs.next_if(|next| next.time < ours.time) {
                arrivals.push(earlier);
            }
            arrivals.push(ours);
        }
        arrivals.extend(theirs);
        Self { arrivals }
    }

    /// The frames, in order.
    pub fn frames(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.arrivals.iter().map(|arrival| &arrival.bytes[..])
    }
}

impl Arrival {
    fn new(bytes: &[u8], time: Duration) -> Self {
        Self {
            bytes: bytes.to_vec(),
            time,
            is_timed: false,
            device: 0,
        }
    }
}

impl<I: IntoIterator<Item: AsRef<[u8]>>> From<I> for Traffic {
    fn from(frames: I) -> Self {
        let arrival = |bytes: I::Item| Arrival::new(bytes.as_ref(), Duration::ZERO);
        Self {
            arrivals: frames.into_iter().map(arrival).collect(),
        }
    }
}

impl From<&Self> for Traffic {
    fn from(traffic: &Self) -> Self {
        traffic.clone()
    }
}
