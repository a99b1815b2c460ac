//! Messages and trace events, which the host formats.
//!
//! ```
//! use device_rt::{Next, ReceiveQueue, debug, event_handler, span, warn};
//!
//! #[event_handler]
//! fn watch(rx: &mut ReceiveQueue) -> Next {
//!     let _burst = span!("burst");
//!     while let Some(frame) = rx.receive() {
//!         let len = frame.len();
//!         debug!(stream: "rx", "a frame of {len} bytes");
//!         if len < 60 {
//!             warn!("a runt: {} bytes short", 60 - len);
//!         }
//!     }
//!     Next::Sleep
//! }
//! ```
//!
//! A call stores its values in a ring of the thread's own, and never waits. The host gets them when
//! the handler or RPC returns, or panics. If it falls behind, the oldest records are overwritten
//! and it is told how many. A call that the host has not switched on does not evaluate its
//! arguments.
//!
//! # Formats
//!
//! They are those of [`format_args!`], with up to six [values](Argument):
//! `{[argument][:[[fill]align][+][#][0][width][?|x|X|o|b]]}`. There is no precision, and a width
//! is a number up to 255. Mistakes are compile errors.
//!
//! # Streams
//!
//! A call belongs to the stream that it names with `stream: "name"`, or else to one named after its
//! module. The host sets a level for each stream, at any time.
//!
//! # Compiling calls out
//!
//! The features `max-level-off`, `max-level-error`, `max-level-warn`, `max-level-info` and
//! `max-level-debug` remove the messages beyond that level, and `no-tracer` removes events and
//! spans. The compiler still checks their formats and arguments.

mod argument;
mod macros;
mod ring;
pub(crate) mod site;

pub use argument::{Argument, Integer, Mac};
pub(crate) use ring::Recorder;
pub use site::Span;
