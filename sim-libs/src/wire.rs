//! The two ends of the wire. Frames are read on a thread of their own, since reading may block.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SendError, SyncSender, sync_channel};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use dpa_sim::SentFrame;
use dpa_wire::capture::{Format, Reader, Writer};
use dpa_wire::tap::Tap;
use dpa_wire::{Frame, Precision};

use crate::output::Output;
use crate::process;
use crate::settings::Feed;

const READ_AHEAD: usize = 4096;
/// How long the program's first call waits for a pipe to deliver a capture's header.
const HEADER_WAIT: Duration = Duration::from_secs(1);

/// A frame and its time.
pub(crate) type Arrival = (Vec<u8>, Duration);

/// Where sent frames go.
pub(crate) struct Sink {
    capture: Option<(PathBuf, Writer<BufWriter<Output>>)>,
    tap: Option<Arc<Tap>>,
    /// Whether a write to either has failed.
    pub(crate) has_failed: bool,
}

/// Opens both ends. The receiver is disconnected when the feed has ended.
pub(crate) fn open(
    feed: Option<Feed>,
    output: Option<PathBuf>,
) -> Result<(Option<Receiver<Arrival>>, Sink)> {
    if let (Some(Feed::Capture(input)), Some(output)) = (&feed, &output) {
        ensure!(
            !is_same_file(input, output),
            "DPA_SIM_OUTPUT is the same file as DPA_SIM_INPUT, which is never overwritten"
        );
    }
    let (sender, receiver) = sync_channel(READ_AHEAD);
    let (arrivals, mut tap) = (feed.is_some().then_some(receiver), None);
    match feed {
        None => {}
        Some(Feed::Capture(path)) => read_capture(path, sender)?,
        Some(Feed::Generator(mut generator)) => process::spawn("dpa-sim feed", move || {
            while generator
                .next_frame()
                .is_some_and(|frame| send_frame(&sender, frame))
            {}
        })
        .map(drop)?,
        Some(Feed::Tap(name)) => read_tap(tap.insert(Arc::new(Tap::open(&name)?)).clone(), sender)?,
    }
    // Last, so that a mistake in another setting leaves an older output alone.
    let capture = output.map(create_capture).transpose()?;
    Ok((
        arrivals,
        Sink {
            capture,
            tap,
            has_failed: false,
        },
    ))
}

pub(crate) fn is_same_file(a: &Path, b: &Path) -> bool {
    let identity = |path| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    identity(a).is_some_and(|a| Some(a) == identity(b))
}

fn send_frame(sender: &SyncSender<Arrival>, frame: Frame<'_>) -> bool {
    sender.send((frame.bytes.to_vec(), frame.time)).is_ok()
}

/// Returns once the capture's header has been read, or a pipe has kept it waiting for [`HEADER_WAIT`].
fn read_capture(path: PathBuf, sender: SyncSender<Arrival>) -> Result<()> {
    let name = format!("DPA_SIM_INPUT: {}", path.display());
    let is_file = path.metadata().with_context(|| name.clone())?.is_file();
    // With no room in the channel, an error is either received or handed back.
    let (opening, open_error) = sync_channel(0);
    process::spawn("dpa-sim feed", move || {
        let open = || anyhow::Ok(Reader::new(File::open(path)?)?);
        let mut reader = match open() {
            Ok(reader) => reader,
            Err(error) => {
                if let Err(SendError(error)) = opening.send(error.context(name)) {
                    process::fail(format_args!("{error:#}"));
                }
                return;
            }
        };
        drop(opening);
        loop {
            match reader.next_frame() {
                Ok(Some(frame)) if send_frame(&sender, frame) => {}
                Ok(_) => break,
                Err(error) => return process::fail(format_args!("{name}: {error}")),
            }
        }
        reader.tally().notes(&name).iter().for_each(crate::say);
    })?;
    let wait = if is_file { Duration::MAX } else { HEADER_WAIT };
    open_error.recv_timeout(wait).map_or(Ok(()), Err)
}

fn read_tap(tap: Arc<Tap>, sender: SyncSender<Arrival>) -> Result<()> {
    process::spawn("dpa-sim feed", move || {
        let mut buffer = vec![0; Tap::LONGEST_FRAME];
        let mut readable = libc::pollfd {
            fd: tap.as_fd().as_raw_fd(),
            events: libc::POLLIN,
            revents: 0,
        };
        loop {
            match tap.receive(&mut buffer) {
                Ok(Some(frame)) if send_frame(&sender, frame) => {}
                Ok(Some(_)) => return,
                // SAFETY: the array is the one descriptor.
                Ok(None) => _ = unsafe { libc::poll(&mut readable, 1, -1) },
                Err(error) => {
                    return process::fail(format_args!("{:#}", anyhow::Error::new(error)));
                }
            }
        }
    })?;
    Ok(())
}

fn create_capture(path: PathBuf) -> Result<(PathBuf, Writer<BufWriter<Output>>)> {
    let name = path.to_string_lossy();
    let format = Format::for_name(&name, Precision::Nano);
    let writer = Output::open(&path, |path| File::create(path))
        .and_then(|file| Writer::new(BufWriter::new(file), format));
    let writer = writer.with_context(|| cannot_write(&path))?;
    Ok((path, writer))
}

pub(crate) fn cannot_write(path: &Path) -> String {
    format!("DPA_SIM_OUTPUT: cannot write {}", path.display())
}

impl Sink {
    pub(crate) fn write(&mut self, sent: SentFrame<'_>) {
        let (time, bytes) = (sent.timestamp, sent.bytes);
        self.with_capture(|writer| writer.write(Frame { time, bytes }));
        if let Some(Err(error)) = self
            .tap
            .as_ref()
            .filter(|_| sent.device == 0)
            .map(|tap| tap.send(bytes))
        {
            process::fail(format_args!("{:#}", anyhow::Error::new(error)));
            (self.tap, self.has_failed) = (None, true);
        }
    }

    pub(crate) fn flush(&mut self) {
        self.with_capture(|writer| writer.get_mut().flush());
    }

    /// How many bytes of the capture wait for a pipe's reader.
    pub(crate) fn backlog(&self) -> usize {
        (self.capture.as_ref()).map_or(0, |(_, writer)| writer.get_ref().get_ref().backlog())
    }

    /// Waits for that reader, unless it is stalled.
    pub(crate) fn drain(&mut self) {
        self.with_capture(|writer| writer.get_ref().get_ref().drain());
    }

    fn with_capture(
        &mut self,
        action: impl FnOnce(&mut Writer<BufWriter<Output>>) -> std::io::Result<()>,
    ) {
        if let Some((path, writer)) = &mut self.capture
            && let Err(error) = action(writer)
        {
            process::fail(format_args!("{}: {error}", cannot_write(path)));
            (self.capture, self.has_failed) = (None, true);
        }
    }
}
