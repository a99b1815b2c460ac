//! The manifest's line for each entry point, and the checks that come with it.

use dpa_abi::Plain;
use dpa_abi::manifest::{Entry, Parameter};

use super::handler::HandlerBlock;
use super::rpc::RpcBlock;
use super::slot::Slot;
use crate::thread::Thread;

/// Puts an [`Entry`] into the image.
#[doc(hidden)]
#[macro_export]
macro_rules! __manifest {
    ($entry:expr) => {
        const __ENTRY: $crate::abi::manifest::Entry = $entry;
        #[cfg_attr(target_os = "none", used, unsafe(link_section = ".dpa.manifest"))]
        #[allow(dead_code)]
        static __MANIFEST: [u8; __ENTRY.encoded_len()] = __ENTRY.encode();
    };
}

__manifest!(Entry {
    kind: "runtime",
    name: env!("CARGO_PKG_VERSION"),
    size: size_of::<Thread>(),
    parameters: &[],
    result: None,
});

/// Describes the slot `S`.
pub const fn parameter<S: Slot>(name: &'static str, offset: usize) -> Parameter {
    Parameter {
        name,
        need: S::NEED,
        offset,
        size: size_of::<S>(),
    }
}

/// Describes a handler with the slots `S`.
pub const fn handler<S: Slot>(name: &'static str, parameters: &'static [Parameter]) -> Entry {
    assert!(S::WINDOWS <= 2, "a thread has only two windows");
    assert!(
        align_of::<S>() <= 64,
        "the heap cannot align state to more than 64 bytes"
    );
    assert!(
        S::FIRST_VALUE_BYTES <= 512 << 20,
        "a thread writes first values in one activation, so they take at most 512 MiB; \
         the host clears a plain `#[state]` of any size"
    );
    Entry {
        kind: "handler",
        name,
        size: size_of::<HandlerBlock<S>>(),
        parameters,
        result: None,
    }
}

/// Describes an RPC with the slots `S` and the result `R`.
pub const fn rpc<S: Slot, R: Plain>(name: &'static str, parameters: &'static [Parameter]) -> Entry {
    assert!(S::WINDOWS <= 2, "a thread has only two windows");
    assert!(
        S::IN_RPC,
        "an RPC cannot take a queue or an activation: those belong to one thread"
    );
    Entry {
        kind: "rpc",
        name,
        size: size_of::<RpcBlock<S>>(),
        parameters,
        result: Some(R::SHAPE),
    }
}
