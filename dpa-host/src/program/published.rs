//! A table that the host replaces whole while threads read it.

use std::fmt;
use std::marker::PhantomData;
use std::mem::offset_of;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use dpa_abi::Plain;
use dpa_abi::descriptor::{Control, Transfer};
use dpa_abi::manifest::{Kind, Need};
use dpa_abi::published::{Head, Readers, STRIPES, side_of};
use zerocopy::{FromBytes, IntoBytes};

use super::argument::{Sealed, Supply};
use super::transfer::Transfers;
use crate::error::require;
use crate::objects::Memory;
use crate::{Error, HeapBuffer, Program, Result, lock};

/// Far longer than one activation takes.
const READ_LIMIT: Duration = Duration::from_secs(1);

/// A table in the heap that entry points take as `&Published<T>`. Clones share it.
///
/// Any number of threads read it at once, in place, and none ever waits for another or for the
/// host. Each read sees one whole version.
///
/// ```no_run
/// # fn route(program: &dpa_host::Program) -> dpa_host::Result<()> {
/// let ports = dpa_host::Published::<u16>::new(program, &[22, 80])?;
/// let thread = program.thread("filter")?.bind("ports", &ports)?.start()?;
/// ports.replace(&[22, 80, 443])?;
/// # Ok(()) }
/// ```
pub struct Published<T>(Arc<Versions>, PhantomData<fn(T)>);

/// A [`Published`] table without its row type. Versions alternate between two *sides*, 0 and 1.
pub(super) struct Versions {
    head: HeapBuffer<u8>,
    /// The rows of each side. Every thread that is given the table shares this, and so keeps later
    /// versions alive too.
    rows: Arc<Mutex<[Option<Memory>; 2]>>,
    state: Mutex<State>,
    program: Program,
}

#[derive(Clone, Copy)]
enum State {
    Current(u64),
    /// A call failed, before or after it made a version current.
    Unknown,
    /// A call timed out, and may yet make its version current.
    Lost,
}

impl<T: Plain> Published<T> {
    /// Makes version 0, a copy of `rows`.
    pub fn new(program: &Program, rows: &[T]) -> Result<Self> {
        let memory = program.explain(HeapBuffer::from_slice(program.process(), rows))?;
        let versions = Versions::new(program, memory.into_bytes(), rows.len())?;
        Ok(Self(Arc::new(versions), PhantomData))
    }

    /// Makes a copy of `rows`, of any length, the next version, and gives its number. Once this has
    /// returned, no thread reads an older one. It takes one call, and more if readers are slow.
    ///
    /// If a thread stays in one read for a second, the error is [`Error::Timeout`]. The new version
    /// is current all the same. The next replacement first waits for that thread, and fails with
    /// [`Error::TableInUse`] if it stays. If the call itself times out, either version may be current,
    /// and no other can follow.
    pub fn replace(&self, rows: &[T]) -> Result<u64> {
        let program = &self.0.program;
        let memory = program.explain(HeapBuffer::from_slice(program.process(), rows))?;
        self.0.replace(&memory.into_bytes(), rows.len())
    }
}

impl Versions {
    pub(super) fn new(program: &Program, rows: HeapBuffer<u8>, len: usize) -> Result<Self> {
        let mut head = vec![0; size_of::<Head>()];
        let first = [rows.address().0, len as u64];
        head[offset_of!(Head, rows)..][..size_of_val(&first)].copy_from_slice(first.as_bytes());
        Ok(Self {
            head: program.explain(HeapBuffer::from_slice(program.process(), &head))?,
            rows: Arc::new(Mutex::new([Some(rows.keep()), None])),
            state: Mutex::new(State::Current(0)),
            program: program.clone(),
        })
    }

    fn replace(&self, rows: &HeapBuffer<u8>, len: usize) -> Result<u64> {
        require!(
            self.program.manifest().format > 1,
            OldImage,
            "an image of format 1 cannot read a published table"
        );
        let mut state = lock(&self.state);
        let version = self.current(*state)? + 1;
        let (new, old) = (side_of(version), side_of(version - 1));
        self.retire(new).map_err(|error| match error {
            Error::Timeout(_) => Error::TableInUse,
            other => other,
        })?;
        lock(&self.rows)[new] = Some(rows.keep());

        let mut transfers = self.transfers();
        let slice = [rows.address().0, len as u64];
        let place = offset_of!(Head, rows) + new * size_of_val(&slice);
        let write = |offset, count| self.words(Control::WRITE_ATOMICS, offset, count);
        transfers.push(write(place, 2), slice.as_bytes());
        transfers.push(write(offset_of!(Head, version), 1), version.as_bytes());
        let outcome = self.is_unread(transfers, old);
        *state = match outcome {
            Ok(_) => State::Current(version),
            Err(Error::Timeout(_)) => State::Lost,
            Err(_) => State::Unknown,
        };
        if outcome? {
            lock(&self.rows)[old] = None;
        }
        self.retire(old).map(|()| version)
    }

    fn current(&self, state: State) -> Result<u64> {
        match state {
            State::Current(version) => Ok(version),
            State::Lost => Err(Error::WrongState(
                "a replacement of this table timed out and may yet happen, so none can follow it"
                    .into(),
            )),
            State::Unknown => {
                let mut transfers = self.transfers();
                let read = self.words(Control::READ_ATOMICS, offset_of!(Head, version), 1);
                let place = transfers.push(read, &[]);
                let done = transfers.run(&self.program)?;
                Ok(u64::read_from_bytes(done.values(&place)).expect("one word was read"))
            }
        }
    }

    /// Frees the rows of a side that is not current, once its readers have left.
    fn retire(&self, side: usize) -> Result<()> {
        if lock(&self.rows)[side].is_none() {
            return Ok(());
        }
        // Each poll costs an RPC, so the pause doubles every time.
        let mut pause = Duration::from_micros(16);
        while !self.is_unread(self.transfers(), side)? {
            if pause > READ_LIMIT {
                let what = "threads to finish reading the table's last version";
                return Err(Error::Timeout(what.into()));
            }
            self.program.wait(pause)?;
            pause *= 2;
        }
        lock(&self.rows)[side] = None;
        Ok(())
    }

    /// Makes `transfers`, and then checks that no thread reads `side`.
    fn is_unread(&self, mut transfers: Transfers, side: usize) -> Result<bool> {
        let offset = offset_of!(Head, readers) + side * size_of::<u64>();
        let counts = Transfer {
            stride: size_of::<Readers>() as u32,
            ..self.words(Control::READ_ATOMICS, offset, STRIPES as u32)
        };
        let counts = transfers.push(counts, &[]);
        let done = transfers.run(&self.program)?;
        Ok(done.values(&counts).iter().all(|&byte| byte == 0))
    }

    fn transfers(&self) -> Transfers {
        let mut transfers = Transfers::default();
        transfers.keep(self.head.keep());
        transfers
    }

    fn words(&self, operation: u64, offset: usize, count: u32) -> Transfer {
        Transfer::words(operation, self.head.address().offset(offset), count)
    }

    pub(super) fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        let memory = [self.head.keep(), Memory::Versions(self.rows.clone())];
        to.describe(self.head.process(), self.head.address(), memory)
    }
}

impl<T: Plain> Sealed for Published<T> {
    const NEED: Need = Need::shaped(Kind::PUBLISHED, T::SHAPE);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        self.0.supply(to)
    }
}

impl<T> Clone for Published<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T> fmt::Debug for Published<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Versions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Published")
            .field(&self.head.address())
            .finish()
    }
}
