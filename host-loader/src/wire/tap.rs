//! `--tap`: the Linux network stack as the other end of the wire.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::net::{AddressFamily, SocketType, socket};

use super::{Frame, Next, Source};
use crate::stop;
use crate::text::count;

/// More than a TAP device's greatest MTU, with its headers.
const LONGEST_FRAME: usize = 66_000;

/// A TAP device. One that did not exist before goes away with this value.
pub(crate) struct Tap {
    name: String,
    device: File,
    buffer: Vec<u8>,
    refused: u64,
}

impl Tap {
    /// Attaches to the device called `name`, making it if need be, and brings it up if we may.
    pub(crate) fn open(name: &str) -> Result<Self> {
        let allowed = |byte: u8| byte.is_ascii_graphic() && !b"/:%".contains(&byte);
        ensure!(
            (1..libc::IFNAMSIZ).contains(&name.len()) && name.bytes().all(allowed),
            "{name:?} cannot name a network device: use 1 to 15 letters, digits, dots or dashes"
        );
        let device = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/net/tun")
            .context("cannot open /dev/net/tun, which --tap needs")?;
        flags_request(
            &device,
            Request::Attach,
            name,
            libc::IFF_TAP | libc::IFF_NO_PI,
        )
        .map_err(|error| {
            let cause = match error.raw_os_error() {
                Some(libc::EPERM) => {
                    format!(
                        "run as root, or first `sudo ip tuntap add dev {name} mode tap user $USER`"
                    )
                }
                Some(libc::EBUSY) => "another program is using it".to_owned(),
                Some(libc::EINVAL) => "a device of another kind has that name".to_owned(),
                _ => "the kernel refused".to_owned(),
            };
            anyhow!("cannot attach to TAP device {name}: {cause}: {error}")
        })?;
        // The owner of a device that root made may attach to it but not configure it.
        let _ = bring_up(name);
        Ok(Self {
            name: name.to_owned(),
            device,
            buffer: vec![0; LONGEST_FRAME],
            refused: 0,
        })
    }
}

impl Source for Tap {
    fn next(&mut self) -> Result<Next<'_>> {
        match self.device.read(&mut self.buffer) {
            Ok(length) => {
                let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
                Ok(Next::Frame(Frame {
                    time,
                    bytes: &self.buffer[..length],
                }))
            }
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(Next::Idle)
            }
            Err(error) => Err(error)
                .with_context(|| format!("cannot read from {}; was it deleted?", self.name)),
        }
    }

    fn wait(&mut self, timeout: Duration) -> Result<()> {
        stop::wait_readable(&self.device, timeout)
            .with_context(|| format!("cannot wait for {}", self.name))?;
        Ok(())
    }

    fn answer(&mut self, bytes: &[u8]) -> Result<()> {
        match self.device.write(bytes) {
            Ok(_) => {}
            Err(error)
                if matches!(
                    error.raw_os_error(),
                    Some(libc::EIO | libc::EINVAL | libc::EAGAIN)
                ) =>
            {
                self.refused += 1;
            }
            Err(error) => {
                return Err(error).with_context(|| format!("cannot write to {}", self.name));
            }
        }
        Ok(())
    }

    fn notices(&self) -> Vec<String> {
        let (name, frames) = (&self.name, count(self.refused, "frame"));
        let notice = format!(
            "{name} refused {frames}: it takes none while it is down, and none under 14 bytes"
        );
        Vec::from_iter((self.refused > 0).then_some(notice))
    }
}

fn bring_up(name: &str) -> io::Result<()> {
    // Any socket will do as a handle on the network namespace; this one is never bound.
    let handle = socket(AddressFamily::UNIX, SocketType::DGRAM, None)?;
    let flags = flags_request(&handle, Request::GetFlags, name, 0)?;
    flags_request(&handle, Request::SetFlags, name, flags | libc::IFF_UP).map(drop)
}

/// The ioctls that take an interface's name and flags.
enum Request {
    Attach,
    GetFlags,
    SetFlags,
}

/// Makes one such request, and returns the flags as the kernel left them.
fn flags_request(
    handle: impl AsFd,
    request: Request,
    name: &str,
    flags: libc::c_int,
) -> io::Result<libc::c_int> {
    let code = match request {
        Request::Attach => libc::TUNSETIFF,
        Request::GetFlags => libc::SIOCGIFFLAGS as libc::Ioctl,
        Request::SetFlags => libc::SIOCSIFFLAGS as libc::Ioctl,
    };
    // SAFETY: `ifreq` is plain data, for which all zeroes is a value.
    let mut interface: libc::ifreq = unsafe { std::mem::zeroed() };
    for (slot, byte) in interface.ifr_name[..libc::IFNAMSIZ - 1]
        .iter_mut()
        .zip(name.bytes())
    {
        *slot = byte as libc::c_char;
    }
    interface.ifr_ifru.ifru_flags = flags as libc::c_short;
    // SAFETY: each of these requests reads or writes one `ifreq` and keeps no pointer to it.
    if unsafe { libc::ioctl(handle.as_fd().as_raw_fd(), code, &raw mut interface) } < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the whole union is initialised, and any bits are a valid `c_short`.
    Ok(unsafe { interface.ifr_ifru.ifru_flags }.into())
}
