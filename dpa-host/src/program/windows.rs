//! Whether the card has a second window. FlexIO 26.04 uses only one on a BlueField-3.

use dpa_abi::descriptor::Control;
use dpa_abi::manifest::Kind;
use dpa_image::manifest::EntryPoint;

use super::Program;
use crate::error::require;
use crate::{DeviceAddress, Error, HostBuffer, Process, Result};

impl Program {
    /// Whether a thread can use two windows at once. An entry point that needs both is refused
    /// otherwise. The first call finds out, in a process of its own that the attempt may kill.
    pub fn has_second_window(&self) -> Result<bool> {
        require!(
            self.manifest().format > 1,
            OldImage,
            "an image of format 1 cannot probe for a second window; build it again"
        );
        if let Some(&known) = self.0.second_window.get() {
            return Ok(known);
        }
        let process = Process::new(self.process().device(), self.process().app())?;
        let works = Self::without_error_handler(process)?.probe_windows()?;
        Ok(*self.0.second_window.get_or_init(|| works))
    }

    fn probe_windows(&self) -> Result<bool> {
        const WORDS: [u64; 2] = [0x0123_4567_89ab_cdef, 0x5a5a_5a5a_5a5a_5a5a];
        let [first, second] = WORDS.map(|word| HostBuffer::from_slice(self.process(), &[word]));
        let (first, second) = (first?, second?);
        let request = Control {
            operation: Control::PROBE_WINDOWS,
            host: first.descriptor(),
            target: DeviceAddress(second.address()),
            stride: second.key().0.into(),
            ..Control::default()
        };
        match self.control(request, [first.keep(), second.keep()].into_iter().collect()) {
            Ok(()) => Ok([first.get(0)?, second.get(0)?] == [WORDS[0], WORDS[0] ^ WORDS[1]]),
            Err(Error::Crashed(_)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Refuses `entry` if it needs more windows than the card has. Packet buffers in host memory take one.
    pub(super) fn require_windows(&self, entry: &EntryPoint, host_buffers: bool) -> Result<()> {
        let (name, own) = (&entry.name, entry.count(&[Kind::WINDOW]));
        require!(
            !host_buffers || own < 2,
            "buffers in host memory need a window, but `{name}` takes both"
        );
        if own + usize::from(host_buffers) < 2
            || self.manifest().format == 1
            || self.has_second_window()?
        {
            return Ok(());
        }
        let (need, remedy) = match host_buffers {
            true => (
                "takes a window, and its packet buffers in host memory need another",
                "keep the buffers in the heap",
            ),
            false => (
                "takes two windows",
                "take one, and bind it to each slice in turn",
            ),
        };
        let device = self.process().device().name();
        Err(Error::Unsupported(format!(
            "`{name}` {need}, but the second window of `{device}` does not work: {remedy}"
        )))
    }
}
