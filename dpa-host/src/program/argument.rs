//! What the host can pass to an entry point.

use dpa_abi::descriptor::KeyedSlice;
use dpa_abi::manifest::{Kind, Need, Text};
use dpa_abi::rdma::descriptor::QUEUE_PAIRS;
use dpa_abi::{Plain, Shape};
use dpa_image::manifest::{EntryPoint, Parameter, type_name};
use zerocopy::{Immutable, IntoBytes};

use crate::error::require;
use crate::objects::{Memory, Owners};
use crate::{CompletionQueue, Error, EventHandler, HostBuffer, Process, Program, Result};

/// Something that an entry point can take.
///
/// | On the host | On the device |
/// |---|---|
/// | a [`Plain`] value | the same type |
/// | [`SharedSlice<E>`](crate::SharedSlice) | `&[E]` |
/// | [`FlowTable<K, V>`](crate::FlowTable) | `&FlowTable<K, V>` |
/// | [`Published<T>`](crate::Published) | `&Published<T>` |
/// | [`HostBuffer<T>`] | `&HostSlice<T>` |
/// | [`ToDevice<T>`](crate::ToDevice), [`FromDevice<T>`](crate::FromDevice) | `&mut FromHost<T>`, `&mut ToHost<T>` |
/// | [`Payload`](crate::Payload) | `&Payload` |
/// | [`Waker`](crate::Waker), [`Wakers`](crate::Wakers) | `&Waker`, `&[Waker]` |
/// | [`CompletionQueue`] | `&mut CompletionQueue` |
/// | [queue pairs and regions](crate::rdma) | `&mut QueuePair`, `&mut [QueuePair]`, `&Region<T>` |
pub trait Argument: Sealed {}

impl<T: Sealed> Argument for T {}

/// The part of [`Argument`] that only this crate can name.
#[expect(unnameable_types, reason = "it seals `Argument`")]
pub trait Sealed {
    const NEED: Need;

    fn supply(&self, to: &mut Supply<'_>) -> Result<()>;
}

/// The bytes for one parameter's slot in a thread block, and what must live for as long as the device
/// may use them.
#[expect(unnameable_types, reason = "only the sealed traits name it")]
pub struct Supply<'a> {
    pub(crate) program: &'a Program,
    entry: &'a EntryPoint,
    /// `None` in a call.
    pub(crate) handler: Option<&'a EventHandler>,
    /// The waker of that thread.
    pub(crate) waker: Option<&'a crate::Waker>,
    pub(crate) bytes: Vec<u8>,
    pub(crate) owners: Owners,
}

impl<'a> Supply<'a> {
    pub(crate) fn new(program: &'a Program, entry: &'a EntryPoint) -> Self {
        Self {
            program,
            entry,
            handler: None,
            waker: None,
            bytes: Vec::new(),
            owners: Owners::default(),
        }
    }

    pub(crate) fn has_queue_pairs(&self) -> bool {
        self.entry.count(&QUEUE_PAIRS) != 0
    }

    /// `slice` with the keys that this image expects. Format 1 has one key, which queue pairs must
    /// share with parameters of the kinds `others`.
    pub(crate) fn fit_keys(&self, slice: KeyedSlice, others: &[Kind]) -> Result<KeyedSlice> {
        if self.program.manifest().format > 1
            || slice.key == slice.rdma_key
            || !self.has_queue_pairs()
        {
            return Ok(slice);
        }
        require!(
            self.entry.count(others) == 0,
            OldImage,
            "`{}` uses the same memory on two functions of the card, which needs the image to be built again with this release",
            self.entry.name
        );
        Ok(KeyedSlice {
            key: slice.rdma_key,
            ..slice
        })
    }

    /// Fills the slot with `descriptor`, which refers to `memory` in the process `owner`.
    pub(crate) fn describe(
        &mut self,
        owner: &Process,
        descriptor: impl IntoBytes + Immutable,
        memory: impl IntoIterator<Item = Memory>,
    ) -> Result<()> {
        require!(
            owner.is(self.program.process()),
            WrongOwner,
            "the argument belongs to another process"
        );
        self.bytes = descriptor.as_bytes().to_vec();
        self.owners.memory.extend(memory);
        Ok(())
    }

    /// The thread, for an argument that only a thread can take.
    pub(crate) fn thread(&self) -> Result<&'a EventHandler> {
        self.handler
            .ok_or_else(|| Error::WrongType("an RPC cannot take a queue".into()))
    }
}

impl<T: Plain> Sealed for T {
    const NEED: Need = Need::shaped(Kind::VALUE, T::SHAPE);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        to.describe(to.program.process(), *self, [])
    }
}

impl<T: Plain> Sealed for HostBuffer<T> {
    const NEED: Need = Need::shaped(Kind::HOST_SLICE, T::SHAPE);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        to.describe(self.process(), self.descriptor(), [self.keep()])
    }
}

impl Sealed for CompletionQueue {
    const NEED: Need = Need::of(Kind::COMPLETION_QUEUE);

    fn supply(&self, to: &mut Supply<'_>) -> Result<()> {
        to.owners.queues.push(self.keep());
        to.describe(to.program.process(), self.attach(to.thread()?)?, [])
    }
}

/// A layout, spelt as an image spells it.
pub(super) fn layout_text(shape: &Shape) -> String {
    let mut bytes = vec![0; Text::new(&mut []).shape(shape).len];
    Text::new(&mut bytes).shape(shape);
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The type of a parameter with this need, as a device program spells it.
pub(super) fn name_of(need: &Need) -> String {
    type_name(need.kind.0, need.shape.as_ref().map(layout_text).as_deref())
}

pub(super) fn satisfies(need: &Need, parameter: &Parameter) -> bool {
    parameter.is(need.kind) && name_of(need) == parameter.type_name()
}

/// The arguments of a [`Function`](crate::Function): a tuple of up to eight [`Argument`]s, one for
/// each parameter but the windows.
pub trait Arguments: List {}

impl<T: List> Arguments for T {}

/// The part of [`Arguments`] that only this crate can name.
#[expect(unnameable_types, reason = "it seals `Arguments`")]
pub trait List {
    const NEEDS: &'static [Need];

    fn supplies<'a>(&self, program: &'a Program, entry: &'a EntryPoint) -> Result<Vec<Supply<'a>>>;
}

macro_rules! tuples {
    ($(($($name:ident $position:tt),*))*) => {$(
        impl<$($name: Argument),*> List for ($($name,)*) {
            const NEEDS: &'static [Need] = &[$($name::NEED),*];

            fn supplies<'a>(&self, program: &'a Program, entry: &'a EntryPoint) -> Result<Vec<Supply<'a>>> {
                #[allow(unused_mut, reason = "the empty tuple fills none")]
                let mut supplies: Vec<_> = Self::NEEDS.iter().map(|_| Supply::new(program, entry)).collect();
                $(self.$position.supply(&mut supplies[$position])?;)*
                Ok(supplies)
            }
        }
    )*};
}

tuples! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
