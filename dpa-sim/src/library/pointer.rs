//! Pointers that a C caller passed.
//!
//! A [`Ptr`] is made only from an argument, or from a field of a struct that an argument points to.
//! It carries the caller's promise that the pointer is null or is valid as the C function's
//! contract says. So use each method only as that contract allows: for example, call `bytes` with
//! the length that came with the pointer.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::io::{self, PipeWriter};
use std::net::SocketAddr;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::ptr::NonNull;

use flexio_sys::{flexio_func_arg_pack_fn_t, mlx5dv_flow_match_parameters};
use rustix::net::SocketAddrAny;

use crate::host_memory::HostMemory;
use crate::library::Handle;
use crate::refusal::{Refusal, Result, require};

/// A type of argument, and the form in which the library's methods take it.
pub(crate) trait Argument {
    type Wrapped;

    /// # Safety
    /// The value must be an argument of a C call in progress, and valid for that function.
    unsafe fn wrap(self) -> Self::Wrapped;

    /// The argument's address if it is a pointer, and so may be a handle. Otherwise 0.
    fn address(_: &Self::Wrapped) -> usize {
        0
    }
}

macro_rules! pointers {
    ($($ty:ty),*) => {$(
        impl<T> Argument for $ty {
            type Wrapped = Ptr<T>;

            unsafe fn wrap(self) -> Ptr<T> {
                Ptr(self as *mut T)
            }

            fn address(pointer: &Ptr<T>) -> usize {
                pointer.address()
            }
        }
    )*};
}
pointers!(*mut T, *const T);

macro_rules! values {
    ($($ty:ty),*) => {$(
        impl Argument for $ty {
            type Wrapped = Self;

            unsafe fn wrap(self) -> Self {
                self
            }
        }
    )*};
}
values!(
    u8,
    u16,
    u32,
    u64,
    usize,
    i32,
    Option<flexio_func_arg_pack_fn_t>,
    VaList
);

pub(crate) struct Ptr<T>(*mut T);

impl<T> Clone for Ptr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ptr<T> {}

impl<T> Ptr<T> {
    pub(crate) fn address(self) -> usize {
        self.0.addr()
    }

    pub(crate) fn is_null(self) -> bool {
        self.0.is_null()
    }

    pub(crate) fn non_null(self) -> Option<Self> {
        Some(self).filter(|pointer| !pointer.is_null())
    }

    /// A pointer that is a field of the struct that this one points to.
    pub(crate) fn field<U>(self, field: *const U) -> Ptr<U> {
        Ptr(field.cast_mut())
    }

    pub(crate) fn require(self) -> Result<Self> {
        let name = std::any::type_name::<T>()
            .rsplit(':')
            .next()
            .unwrap_or_default();
        self.non_null()
            .ok_or_else(|| Refusal::new(format!("a pointer to {name} is null")))
    }

    pub(crate) fn read(self) -> Result<T>
    where
        T: Copy,
    {
        // SAFETY: it is not null, so it points to a `T` that may be read.
        Ok(unsafe { self.require()?.0.read_unaligned() })
    }

    pub(crate) fn write(self, value: T) -> Result {
        // SAFETY: it is not null, so it points to room for a `T`.
        unsafe { self.require()?.0.write_unaligned(value) };
        Ok(())
    }

    pub(crate) fn elements(&self, count: usize) -> Result<&[T]> {
        // SAFETY: it is not null, so it points to as many elements as the caller said.
        Ok(unsafe { std::slice::from_raw_parts(self.require()?.0, count) })
    }

    pub(crate) fn bytes(&self, size: usize) -> Result<&[u8]> {
        require!(isize::try_from(size).is_ok(), "no buffer has {size} bytes");
        // SAFETY: it is not null, so it points to as many bytes as the caller said.
        Ok(unsafe { std::slice::from_raw_parts(self.require()?.0.cast(), size) })
    }

    pub(crate) fn write_bytes(self, bytes: &[u8]) -> Result {
        // SAFETY: it is not null, so it points to as much room as the caller said. That room is the
        // caller's, so it does not overlap `bytes`.
        unsafe {
            self.require()?
                .0
                .cast::<u8>()
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
        Ok(())
    }
}

impl<T> Ptr<*mut T> {
    pub(crate) fn write_handle(self, handle: Handle) -> Result {
        self.write(handle.pointer())
    }
}

impl Ptr<c_char> {
    pub(crate) fn c_str(&self) -> Result<&CStr> {
        // SAFETY: it is not null, so it points to a string that ends in NUL.
        Ok(unsafe { CStr::from_ptr(self.require()?.0) })
    }

    pub(crate) fn string(self) -> Result<String> {
        Ok(self.c_str()?.to_string_lossy().into_owned())
    }
}

impl Ptr<c_void> {
    /// The memory that `ibv_reg_mr` is given.
    pub(crate) fn register(self, size: usize) -> Result<HostMemory> {
        let start = NonNull::new(self.0.cast())
            .ok_or_else(|| Refusal::new("the address is null").errno(libc::EFAULT))?;
        // SAFETY: the caller keeps a region valid until `ibv_dereg_mr`, which drops the result.
        Ok(unsafe { HostMemory::registered(start, size) })
    }
}

impl Ptr<mlx5dv_flow_match_parameters> {
    pub(crate) fn match_bytes(&self) -> Result<&[u8]> {
        let header = size_of::<mlx5dv_flow_match_parameters>();
        Ok(&self.bytes(header.saturating_add(self.read()?.match_sz))?[header..])
    }
}

impl Ptr<libc::sockaddr> {
    pub(crate) fn socket_address(self) -> Result<SocketAddr> {
        let len = match self.read()?.sa_family.into() {
            libc::AF_INET => size_of::<libc::sockaddr_in>(),
            libc::AF_INET6 => size_of::<libc::sockaddr_in6>(),
            _ => size_of::<libc::sockaddr>(),
        };
        // SAFETY: it points to the struct of its family.
        let address = unsafe { SocketAddrAny::read(self.0.cast(), len as _) };
        SocketAddr::try_from(address).map_err(|_| {
            Refusal::new("the simulator knows only IP addresses").errno(libc::EAFNOSUPPORT)
        })
    }
}

/// An address, as a field of a struct that C reads.
pub(super) fn socket_storage(address: SocketAddr) -> libc::sockaddr_storage {
    let address = SocketAddrAny::from(address);
    // SAFETY: zeroes are a `sockaddr_storage`, which has room for any address.
    unsafe {
        let mut storage: libc::sockaddr_storage = std::mem::zeroed();
        (&raw mut storage)
            .cast::<u8>()
            .copy_from(address.as_ptr().cast(), address.addr_len() as usize);
        storage
    }
}

impl Ptr<libc::FILE> {
    pub(crate) fn print(self, text: &str) -> Result {
        // SAFETY: it is not null, so it is an open stream; and the text has that many bytes.
        let written =
            unsafe { libc::fwrite(text.as_ptr().cast(), 1, text.len(), self.require()?.0) };
        require!(written == text.len(), EIO, "the stream cannot be written");
        Ok(())
    }

    /// Keeps the file beyond this call, for a message stream.
    pub(crate) fn keep(self) -> Result<KeptFile> {
        Ok(KeptFile(self.require()?.0))
    }
}

/// A `FILE` that the caller keeps open until it destroys the message stream, which drops this
/// value.
pub(crate) struct KeptFile(*mut libc::FILE);

// SAFETY: C's functions lock a file for each call.
unsafe impl Send for KeptFile {}

impl KeptFile {
    /// Writes and flushes. A failure shows only in the file's error flag, as for any other write to
    /// it.
    pub(crate) fn write(&self, bytes: &[u8]) {
        // SAFETY: the file is open, and there are that many bytes.
        unsafe {
            libc::fwrite(bytes.as_ptr().cast(), 1, bytes.len(), self.0);
            libc::fflush(self.0);
        }
    }
}

impl Ptr<libc::pthread_t> {
    /// Starts a thread that does nothing, and stores its id through this pointer. The thread ends
    /// when the returned pipe is dropped.
    pub(crate) fn start_waiter(self) -> io::Result<PipeWriter> {
        let (reader, writer) = io::pipe()?;
        // SAFETY: a stream's caller passes room for a thread, and the descriptor is open.
        match unsafe { dpa_sim_start_waiter(self.0, reader.as_raw_fd()) } {
            // The new thread closes the pipe's read end.
            0 => _ = reader.into_raw_fd(),
            errno => return Err(io::Error::from_raw_os_error(errno)),
        }
        Ok(writer)
    }
}

/// The address of the `va_list` of a call of `flexio_process_call`.
#[repr(transparent)]
pub(crate) struct VaList(*mut c_void);

unsafe extern "C" {
    fn dpa_sim_start_waiter(thread: *mut libc::pthread_t, descriptor: c_int) -> c_int;
    fn dpa_sim_pack(pack: flexio_func_arg_pack_fn_t, buffer: *mut c_void, arguments: *mut c_void);
}

impl VaList {
    /// Lets a registered pack function fill a buffer of the size that was registered with it.
    pub(crate) fn pack(self, pack: flexio_func_arg_pack_fn_t, size: usize) -> Vec<u8> {
        let mut buffer = vec![0_u64; size.div_ceil(8).max(1)];
        // SAFETY: the function was registered for a buffer of this size, and for these arguments.
        unsafe { dpa_sim_pack(pack, buffer.as_mut_ptr().cast(), self.0) };
        buffer
            .into_iter()
            .flat_map(u64::to_ne_bytes)
            .take(size)
            .collect()
    }
}
