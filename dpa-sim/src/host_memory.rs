//! Memory of the host program that the card may reach.

use std::fs::File;
use std::io;
use std::os::fd::{FromRawFd, RawFd};
use std::os::unix::fs::FileExt;
use std::ptr::NonNull;

/// Bytes of the host. Every access is a copy, since the host program may change them at any time.
#[derive(Debug)]
pub(crate) enum HostMemory {
    Registered(Registered),
    /// The library's own.
    Owned(Box<[u8]>),
    /// A file that stands for a dma-buf, from an offset. It is never mapped, so shrinking it only
    /// makes it read as zeros.
    DmaBuf(File, u64),
}

#[derive(Debug)]
pub(crate) struct Registered {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: whoever registers memory allows the card to reach it at any time, as from any thread.
unsafe impl Send for Registered {}

impl Registered {
    fn at(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(
            offset <= self.len && len <= self.len - offset,
            "access outside a region"
        );
        self.start.as_ptr().wrapping_add(offset)
    }
}

/// A descriptor of our own for what `fd` is open on, and whether it may be written.
pub(crate) fn duplicate(fd: RawFd) -> io::Result<(File, bool)> {
    // SAFETY: `fcntl` takes any number, and a descriptor that it returns is new.
    unsafe {
        match libc::fcntl(fd, libc::F_DUPFD_CLOEXEC, 0) {
            -1 => Err(io::Error::last_os_error()),
            own => {
                let mode = libc::fcntl(own, libc::F_GETFL) & libc::O_ACCMODE;
                Ok((File::from_raw_fd(own), mode == libc::O_RDWR))
            }
        }
    }
}

impl HostMemory {
    /// # Safety
    /// The bytes must stay valid while the result lives: for reads, and for writes if it is written.
    pub(crate) unsafe fn registered(start: NonNull<u8>, len: usize) -> Self {
        Self::Registered(Registered { start, len })
    }

    pub(crate) fn read(&self, offset: usize, out: &mut [u8]) {
        match self {
            // SAFETY: `at` keeps the range in the region, which is valid and is none of our buffers.
            Self::Registered(region) => unsafe {
                region
                    .at(offset, out.len())
                    .copy_to_nonoverlapping(out.as_mut_ptr(), out.len());
            },
            Self::Owned(bytes) => out.copy_from_slice(&bytes[offset..offset + out.len()]),
            Self::DmaBuf(file, start) => {
                if file.read_exact_at(out, start + offset as u64).is_err() {
                    out.fill(0);
                }
            }
        }
    }

    pub(crate) fn write(&mut self, offset: usize, bytes: &[u8]) {
        match self {
            // SAFETY: as for a read; and only a region registered for writing gets here.
            Self::Registered(region) => unsafe {
                region
                    .at(offset, bytes.len())
                    .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len());
            },
            Self::Owned(own) => own[offset..offset + bytes.len()].copy_from_slice(bytes),
            Self::DmaBuf(file, start) => {
                if let Err(error) = file.write_all_at(bytes, *start + offset as u64) {
                    log::error!("a write to the file that stands for a dma-buf is lost: {error}");
                }
            }
        }
    }
}
