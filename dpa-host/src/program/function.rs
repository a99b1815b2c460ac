//! Calling the device's `#[rpc]` functions.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use dpa_abi::manifest::Kind;
use dpa_abi::{Plain, descriptor};
use dpa_image::manifest::{EntryPoint, Layout};
use zerocopy::IntoBytes;

use super::argument::{Sealed, Supply, name_of, satisfies, spell};
use super::block::Block;
use super::mailbox::Mailbox;
use super::{Arguments, Program, find};
use crate::error::require;
use crate::logs::Source;
use crate::{Error, HeapBuffer, HostBuffer, Keep, Result, lock};

/// The most that a result takes.
const RESULT_BYTES: usize = 64 << 10;

/// What a program's calls share. They are made one at a time.
#[derive(Default)]
pub(super) struct Calls {
    caller: Option<Caller>,
    /// What calls that timed out may still be using.
    abandoned: Vec<Keep>,
}

/// The thread block that a call runs with.
struct Caller {
    block: HeapBuffer<u8>,
    mailbox: Arc<Mailbox>,
    records: Arc<Source>,
    result: HostBuffer<u8>,
}

impl Caller {
    fn new(program: &Program) -> Result<Self> {
        let (process, size) = (program.process(), program.manifest().bare_thread_size);
        let mailbox = program.0.mailboxes.open(process, String::new())?;
        let records = program.collector().open(process, None, "")?;
        let thread = descriptor::Thread {
            rings: records.descriptors(),
            index: u32::MAX,
            mailbox: mailbox.memory.address(),
            mailbox_key: mailbox.memory.key(),
            ..Default::default()
        };
        let mut block = HeapBuffer::zeroed(process, size)?;
        block.write(0, thread.as_bytes())?;
        Ok(Self {
            block,
            mailbox,
            records,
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
    /// allocated for as long as the program.
    pub fn call(&self, arguments: A) -> Result<R> {
        let mut result = R::new_zeroed();
        let supplies = arguments.supplies(self.program.process())?;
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
        let result = spell(&R::SHAPE);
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
            "the arguments are not those of `{entry}`"
        );
        let supply = |bytes: &Vec<u8>| Supply {
            bytes: bytes.clone(),
            ..Supply::new(self.process(), None)
        };
        let mut result = vec![0; entry.result.as_ref().map_or(0, Layout::size)];
        self.invoke(entry, arguments.iter().map(supply).collect(), &mut result)?;
        Ok(result)
    }

    /// Makes the runtime's own call, about `memory`.
    pub(crate) fn control(
        &self,
        request: descriptor::Control,
        memory: impl IntoIterator<Item = Keep>,
    ) -> Result<()> {
        let mut supply = Supply::new(self.process(), None);
        request.supply(&mut supply)?;
        supply.memory.extend(memory);
        self.invoke(&self.manifest().control, vec![supply], &mut [])
    }

    fn invoke(
        &self,
        entry: &EntryPoint,
        supplies: Vec<Supply<'_>>,
        result: &mut [u8],
    ) -> Result<()> {
        let mut block = Block::of(entry)?;
        for (parameter, supply) in entry.inputs().zip(&supplies) {
            block.fill(parameter, &supply.bytes)?;
        }
        // Preparing is itself a control call.
        if entry.name != descriptor::CONTROL_FUNCTION {
            self.prepare_logs()?;
        }
        let mut calls = lock(&self.0.calls);
        let caller = match calls.caller.take() {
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
            caller.mailbox.set_owner(format!("RPC {}", entry.name));
            caller.records.set_entry_point(&entry.name);
        }

        let outcome = self
            .process()
            .call(&entry.name, block.to_bytes())
            .and_then(|reply| {
                match reply.to_le_bytes().get(..result.len()) {
                    Some(bytes) => result.copy_from_slice(bytes),
                    None => caller.result.read(0, result)?,
                }
                Ok(())
            });
        if matches!(outcome, Err(Error::Timeout(_))) {
            calls.abandoned.push(Arc::new(caller));
            calls.abandoned.extend(
                supplies
                    .into_iter()
                    .flat_map(|supply| [supply.memory, supply.objects])
                    .flatten(),
            );
        } else {
            calls.caller = Some(caller);
        }
        self.explain(outcome)
    }
}
