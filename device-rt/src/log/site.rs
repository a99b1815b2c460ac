//! What the logging and tracing macros expand to. A *site* is one such call in the source.

use core::marker::PhantomData;

pub use device_rt_macros::log_site as site;
use dpa_abi::log::{Channel, MAX_VALUES, Type};

use super::{Argument, Integer};
pub use crate::__enabled_site as enabled;
use crate::thread::Thread;
use crate::time;

/// Whether each macro's calls are in the image.
#[expect(
    missing_docs,
    non_upper_case_globals,
    reason = "named after the macros"
)]
pub mod compiled {
    pub const error: bool = !cfg!(feature = "max-level-off");
    pub const warn: bool = error && !cfg!(feature = "max-level-error");
    pub const info: bool = warn && !cfg!(feature = "max-level-warn");
    pub const debug: bool = info && !cfg!(feature = "max-level-info");
    pub const trace: bool = debug && !cfg!(feature = "max-level-debug");
    pub const event: bool = !cfg!(feature = "no-tracer");
    pub const span: bool = event;
}

/// An argument, ready for its record.
#[derive(Clone, Copy)]
pub struct Value(Type, u64);

/// Any argument.
#[inline(always)]
pub fn value<T: Argument>(argument: &T) -> Value {
    Value(T::TYPE, argument.word())
}

/// An argument whose format names a base.
#[inline(always)]
pub fn integer<T: Integer>(argument: &T) -> Value {
    value(argument)
}

/// The id of a site that is switched on.
#[derive(Clone, Copy)]
pub struct Enabled(u32);

impl Enabled {
    /// # Safety
    ///
    /// The host has switched the site on, which it does only if every thread has rings for the
    /// site's channel. Only the method that matches the site's kind is called on the result.
    #[inline(always)]
    pub unsafe fn new(id: u32) -> Self {
        Self(id)
    }

    /// Stands in for `new` in a host build, where no site is ever switched on.
    #[cfg(not(target_os = "none"))]
    pub fn off_the_dpa<T>(_site: &T) -> Self {
        unreachable!()
    }

    /// Records a message.
    #[inline(always)]
    pub fn message<const N: usize>(self, values: [Value; N]) {
        self.record(Channel::Log, values, None);
    }

    /// Records a message that has been formatted already, and has no NUL.
    pub fn text(self, text: &[u8]) {
        let (whole, rest) = text.as_chunks::<{ size_of::<[u64; MAX_VALUES]>() }>();
        let mut last = [0; _];
        last[..rest.len()].copy_from_slice(rest);
        for &piece in whole.iter().chain([&last]) {
            let words: [u64; MAX_VALUES] = zerocopy::transmute!(piece);
            self.message(words.map(|word| Value(Type::TEXT, word)));
        }
    }

    /// Records an event.
    #[inline(always)]
    pub fn event<const N: usize>(self, values: [Value; N]) {
        self.record(Channel::Trace, values, None);
    }

    /// Begins a span.
    #[inline(always)]
    pub fn span<const N: usize>(self, values: [Value; N]) -> Span<N> {
        Span(Some((self, values, time::cycles())), PhantomData)
    }

    #[inline(always)]
    fn record<const N: usize>(self, channel: Channel, values: [Value; N], began: Option<u64>) {
        // The switches apply to the whole process, but a thread that started in C has no ring.
        if cfg!(feature = "foreign-threads") && crate::foreign::runtime_thread_index().is_none() {
            return;
        }
        let cycles = time::cycles();
        let thread = Thread::current();
        let record = thread.recorder.claim(thread.descriptor(), channel);
        let types = values
            .iter()
            .rfold(0, |types, Value(last, _)| types << Type::BITS | last.0);
        // SAFETY: the channel has a ring, as `new` was promised, and only this thread reaches it.
        let record = unsafe { &mut *record };
        (record.site, record.types, record.cycles) = (self.0, types, cycles);
        for (place, Value(_, word)) in record.values.iter_mut().zip(values) {
            *place = word;
        }
        if let (Some(began), [.., last]) = (began, &mut record.values) {
            *last = began;
        }
    }
}

/// A stretch of time that ends when this is dropped. [`span!`](crate::span) makes one.
///
/// It is recorded whole when it ends, so a trace never holds half a span. It cannot outlast the
/// activation.
#[must_use = "a span ends when it is dropped: bind it, as in `let _span = span!(..)`"]
pub struct Span<const VALUES: usize>(
    Option<(Enabled, [Value; VALUES], u64)>,
    PhantomData<*const Thread>,
);

/// A span that is not being traced.
#[inline(always)]
pub fn idle_span<const N: usize>() -> Span<N> {
    Span(None, PhantomData)
}

impl<const VALUES: usize> Drop for Span<VALUES> {
    #[inline(always)]
    fn drop(&mut self) {
        if let Some((site, values, began)) = self.0 {
            site.record(Channel::Trace, values, Some(began));
        }
    }
}
