//! The Linux network stack as the other end of the wire.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::time::SystemTime;

use rustix::net::{AddressFamily, SocketType, socket};

use crate::Frame;

/// A TAP device. One that did not exist before goes away with this value.
pub struct Tap {
    name: String,
    device: File,
}

/// What could not be done with a TAP device, and why.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages say it")]
pub enum Error {
    #[error("{0:?} cannot name a network device: use 1 to 15 letters, digits, dots or dashes")]
    BadName(String),
    #[error("cannot open /dev/net/tun for a TAP device")]
    NoDriver(#[source] io::Error),
    #[error(
        "cannot attach to TAP device {0}: run as root, or first `sudo ip tuntap add dev {0} mode tap user $USER`"
    )]
    NotPermitted(String),
    #[error("cannot attach to TAP device {0}: another program is using it")]
    Busy(String),
    #[error("cannot attach to TAP device {0}: a device of another kind has that name")]
    NotATap(String),
    #[error("TAP device {0} was deleted")]
    Deleted(String),
    #[error("cannot {action} TAP device {name}")]
    Io {
        action: &'static str,
        name: String,
        source: io::Error,
    },
}

impl Error {
    /// For an errno that means the same whatever the call.
    fn io(action: &'static str, name: &str, source: io::Error) -> Self {
        let name = name.to_owned();
        match source.raw_os_error() {
            Some(libc::EBADFD) => Self::Deleted(name),
            _ => Self::Io {
                action,
                name,
                source,
            },
        }
    }
}

impl Tap {
    /// More than a TAP device's greatest MTU, with its headers.
    pub const LONGEST_FRAME: usize = 66_000;

    /// Attaches to the device called `name`, making it if need be, and brings it up if we may.
    pub fn open(name: &str) -> Result<Self, Error> {
        let allowed = |byte: u8| byte.is_ascii_graphic() && !b"/:%".contains(&byte);
        if !(1..libc::IFNAMSIZ).contains(&name.len()) || !name.bytes().all(allowed) {
            return Err(Error::BadName(name.to_owned()));
        }
        let device = File::options()
            .read(true)
            .write(true)
            .custom_flags(libc::O_NONBLOCK)
            .open("/dev/net/tun")
            .map_err(Error::NoDriver)?;
        let flags = libc::IFF_TAP | libc::IFF_NO_PI;
        flags_request(&device, Request::Attach, name, flags).map_err(|error| {
            match error.raw_os_error() {
                Some(libc::EPERM) => Error::NotPermitted(name.to_owned()),
                Some(libc::EBUSY) => Error::Busy(name.to_owned()),
                Some(libc::EINVAL) => Error::NotATap(name.to_owned()),
                _ => Error::io("attach to", name, error),
            }
        })?;
        // The owner of a device that root made may attach to it but not configure it.
        let _ = bring_up(name);
        Ok(Self {
            name: name.to_owned(),
            device,
        })
    }

    /// The network device's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Takes the next frame that Linux has sent, if one is waiting.
    pub fn receive<'a>(&self, buffer: &'a mut [u8]) -> Result<Option<Frame<'a>>, Error> {
        match (&self.device).read(buffer) {
            Ok(length) => Ok(Some(Frame {
                time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
                bytes: &buffer[..length],
            })),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
            {
                Ok(None)
            }
            Err(error) => Err(Error::io("read from", &self.name, error)),
        }
    }

    /// Gives Linux a frame, and returns whether it took it.
    pub fn send(&self, bytes: &[u8]) -> Result<bool, Error> {
        match (&self.device).write(bytes) {
            Ok(length) => Ok(length == bytes.len()),
            Err(error) => match error.raw_os_error() {
                Some(libc::EIO | libc::EINVAL | libc::EAGAIN) => Ok(false),
                _ => Err(Error::io("write to", &self.name, error)),
            },
        }
    }
}

/// It is readable when a frame is waiting.
impl AsFd for Tap {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.device.as_fd()
    }
}

fn bring_up(name: &str) -> io::Result<()> {
    // Any socket serves as a handle on the network namespace; this one is never bound.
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
