//! Calling the device's `#[rpc]` functions.

use std::fmt;
use std::marker::PhantomData;

use dpa_abi::manifest::Kind;
use dpa_abi::{Plain, descriptor};
use dpa_image::manifest::{EntryPoint, Layout};
use zerocopy::IntoBytes;

use super::argument::{Sealed, Supply, layout_text, name_of, satisfies};
use super::block::Block;
use super::channels::Channels;
use super::mailbox::Mailbox;
use super::{Arguments, Program, find};
use crate::error::require;
use crate::objects::Owners;
use crate::{Error, Footprint, HeapBuffer, HostBuffer, Result, lock};

/// The most that a result takes.
const RESULT_BYTES: usize = 64 << 10;

/// The thread block that a program's calls run with, one at a time.
pub(super) struct Caller {
    block: HeapBuffer<u8>,
    channels: Channels,
    result: HostBuffer<u8>,
}

impl Footprint {
    /// What a program takes once for its calls, which starting a thread needs too. Calls also have
    /// [log rings](Self::of_log_rings) of their own.
    pub fn of_calls(program: &Program) -> Self {
        Self::heap([program.manifest().bare_thread_size])
            + Mailbox::footprint()
            + Self::host(RESULT_BYTES)
    }
}

impl Caller {
    fn new(program: &Program) -> Result<Self> {
        let (process, size) = (program.process(), program.manifest().bare_thread_size);
        let channels = Channels::open(program, None, "")?;
        let thread = descriptor::Thread {
            index: u32::MAX,
            ..channels.descriptor()
        };
        let mut block = HeapBuffer::zeroed(process, size)?;
        block.write(0, thread.as_bytes())?;
        Ok(Self {
            block,
            channels,
            result: HostBuffer::zeroed(process, RESULT_BYTES)?,
        })
    }
}

/// A function of the image that takes the tuple `A` and returns `R`.
pub struct Function<A, R> {
    pub(super) program: Program,
    pub(super) entry: EntryPoint,
    signature: PhantomData<fn(A) -> R>,
}

impl<A: Arguments, R: Plain> Function<A, R> {
    /// Runs the function and waits for it. On a card a call takes ten milliseconds or more.
    ///
    /// After [`Error::Timeout`] the function may still be running, so what it was given stays
    /// allocated until the process ends.
    pub fn call(&self, arguments: A) -> Result<R> {
        let mut result = R::new_zeroed();
        let supplies = arguments.supplies(&self.program, &self.entry)?;
        self.program
            .invoke(&self.entry, supplies, result.as_mut_bytes())?;
        Ok(result)
    }
}

impl<A, R> fmt::Debug for Function<A, R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Function({})", self.entry)
    }
}

impl Program {
    /// The `#[rpc]` function `name`. It is refused here, before any call, if the image has another
    /// signature for it or another layout for one of its types.
    ///
    /// ```no_run
    /// # fn add(program: &dpa_host::Program) -> dpa_host::Result<()> {
    /// let add = program.function::<(u64, u64), u64>("add")?;
    /// assert_eq!(add.call((40, 2))?, 42);
    /// # Ok(()) }
    /// ```
    pub fn function<A: Arguments, R: Plain>(&self, name: &str) -> Result<Function<A, R>> {
        let entry = find("function", &self.manifest().functions, name)?;
        let result = layout_text(&R::SHAPE);
        let agrees = entry.inputs().count() == A::NEEDS.len()
            && A::NEEDS
                .iter()
                .zip(entry.inputs())
                .all(|(need, parameter)| satisfies(need, parameter))
            && entry
                .result
                .as_ref()
                .is_some_and(|layout| layout.to_string() == result);
        if !agrees {
            let inputs: Vec<String> = A::NEEDS.iter().map(name_of).collect();
            let on_host = format!("{name}({}) -> {result}", inputs.join(", "));
            return Err(Error::Mismatch {
                in_image: entry.to_string(),
                on_host,
            });
        }
        self.require_windows(entry, false)?;
        Ok(Function {
            program: self.clone(),
            entry: entry.clone(),
            signature: PhantomData,
        })
    }

    /// Calls a function that takes only values, for a tool that learns their layouts from the
    /// [manifest](Self::manifest). Arguments and result are bytes.
    pub fn call_with_bytes(&self, name: &str, arguments: &[Vec<u8>]) -> Result<Vec<u8>> {
        let entry = find("function", &self.manifest().functions, name)?;
        let mut sizes = entry.inputs().zip(arguments);
        require!(
            entry.inputs().count() == arguments.len()
                && sizes
                    .all(|(parameter, bytes)| parameter.is(Kind::VALUE)
                        && parameter.size == bytes.len()),
            WrongType,
            "the arguments are not those of `{entry}`"
        );
        self.require_windows(entry, false)?;
        let supply = |bytes: &Vec<u8>| {
            let mut supply = Supply::new(self, entry);
            supply.bytes.clone_from(bytes);
            supply
        };
        let mut result = vec![0; entry.result.as_ref().map_or(0, Layout::size)];
        self.invoke(entry, arguments.iter().map(supply).collect(), &mut result)?;
        Ok(result)
    }

    /// Calls the control RPC that the runtime adds to every image. `owners` keeps alive what the call
    /// touches.
    pub(crate) fn control(&self, request: descriptor::Control, owners: Owners) -> Result<()> {
        let entry = &self.manifest().control;
        let mut supply = Supply::new(self, entry);
        request.supply(&mut supply)?;
        supply.owners = owners;
        self.invoke(entry, vec![supply], &mut [])
    }

    fn invoke(
        &self,
        entry: &EntryPoint,
        supplies: Vec<Supply<'_>>,
        result: &mut [u8],
    ) -> Result<()> {
        let (mut block, mut owners) = (Block::of(entry)?, Owners::default());
        for (parameter, supply) in entry.inputs().zip(supplies) {
            block.fill(parameter, &supply.bytes)?;
            owners.add(supply.owners);
        }
        // Preparing is itself a control call.
        if entry.name != descriptor::CONTROL_FUNCTION {
            self.prepare()?;
        }
        let mut idle = lock(&self.0.caller);
        let caller = match idle.take() {
            Some(caller) => caller,
            None => self.explain(Caller::new(self))?,
        };
        let call = descriptor::Call {
            thread: caller.block.address(),
            result: caller.result.descriptor(),
        };
        block.put(0, call.as_bytes())?;
        // A dead process keeps the name of the call that it died in.
        if self.process().status().is_none() {
            caller
                .channels
                .mailbox
                .set_owner(format!("RPC {}", entry.name));
            caller.channels.log_rings.set_entry_point(&entry.name);
        }

        let outcome = self
            .request(block.to_bytes(), &mut owners)
            .and_then(|request| self.process().call(&entry.name, request))
            .and_then(|reply| {
                match reply.to_le_bytes().get(..result.len()) {
                    Some(bytes) => result.copy_from_slice(bytes),
                    None => caller.result.read(0, result)?,
                }
                Ok(())
            });
        if matches!(outcome, Err(Error::Timeout(_))) {
            owners
                .memory
                .extend([caller.block.keep(), caller.result.keep()]);
            self.retain_until_finished(caller.channels, owners);
        } else {
            *idle = Some(caller);
        }
        self.explain(outcome)
    }

    /// The bytes to pass to libflexio for `arguments`. libflexio may reuse its copy after a time-out,
    /// so arguments that are too large for the device to copy at once go into a heap block of our own,
    /// and their address is passed.
    fn request(&self, arguments: Vec<u8>, owners: &mut Owners) -> Result<Vec<u8>> {
        if arguments.len() <= descriptor::LARGEST_INLINE_CALL || self.manifest().format == 1 {
            return Ok(arguments);
        }
        let copy = HeapBuffer::from_slice(self.process(), &arguments)?;
        owners.memory.push(copy.keep());
        Ok(copy.address().as_bytes().to_vec())
    }
}
