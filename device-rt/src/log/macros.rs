//! The macros that users call. Each only tells the procedural macro which one it is.

macro_rules! levels {
    ($dollar:tt $($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        ///
        /// It takes an optional `stream: "name"`, a [format](crate::log#formats) and its arguments.
        #[macro_export]
        macro_rules! $name {
            ($dollar($dollar call:tt)*) => {
                $crate::__private::log::site!($crate, $name, $dollar($dollar call)*)
            };
        }
    )*};
}

levels! {
    $
    /// Logs a failure.
    error;
    /// Logs something that may be wrong.
    warn;
    /// Logs something worth knowing.
    info;
    /// Logs a detail for whoever is debugging.
    debug;
    /// Logs the finest detail. For the timeline, see [`event!`](crate::event).
    trace;
}

/// Marks an instant on the thread's timeline, while the host is tracing.
///
/// It takes an optional `stream: "name"`, a name, and up to six [values](crate::log::Argument):
/// variables, or `name = expression`.
///
/// ```
/// fn missed(key: u32, table: &[u64]) {
///     device_rt::event!("miss", key, slots = table.len());
/// }
/// ```
#[macro_export]
macro_rules! event {
    ($($call:tt)*) => {
        $crate::__private::log::site!($crate, event, $($call)*)
    };
}

/// Times the rest of a scope, while the host is tracing. It gives a [`Span`](crate::log::Span).
///
/// It takes what [`event!`] does, with up to five values.
///
/// ```
/// fn sum(values: &[u64]) -> u64 {
///     let _span = device_rt::span!("sum", count = values.len());
///     values.iter().sum()
/// }
/// ```
#[macro_export]
macro_rules! span {
    ($($call:tt)*) => {
        $crate::__private::log::site!($crate, span, $($call)*)
    };
}

/// Defines a log site (one call in the source), and gives its id if it is compiled in and switched
/// on.
#[doc(hidden)]
#[macro_export]
macro_rules! __enabled_site {
    ($compiled:ident, $json:literal) => {{
        const TEXT: &str =
            ::core::concat!(::core::module_path!(), "\0", ::core::file!(), "\0", $json);
        // All the switches share one section, so that the host can set them in one call.
        #[cfg_attr(target_os = "none", unsafe(link_section = ".bss.dpa_log"))]
        static SWITCH: ::core::sync::atomic::AtomicU32 = ::core::sync::atomic::AtomicU32::new(0);
        #[cfg_attr(target_os = "none", unsafe(link_section = ".dpa.log"))]
        static SITE: $crate::abi::log::Site<{ TEXT.len() }> =
            $crate::abi::log::Site::new(&SWITCH, ::core::line!(), TEXT);

        if $crate::__private::log::compiled::$compiled
            && SWITCH.load(::core::sync::atomic::Ordering::Relaxed) != 0
        {
            ::core::option::Option::Some($crate::__site_id!(SITE))
        } else {
            ::core::option::Option::None
        }
    }};
}

/// A site's id is its address in `.dpa.log`. That section lies at address 0, out of range of the
/// compiler's PC-relative addressing, so the address is loaded in assembly.
#[cfg(target_os = "none")]
#[doc(hidden)]
#[macro_export]
macro_rules! __site_id {
    ($site:ident) => {{
        let id;
        // SAFETY: loads a constant, which is the id of a site that the host has switched on.
        unsafe {
            ::core::arch::asm!(
                "lui {id}, %hi({site})",
                "addi {id}, {id}, %lo({site})",
                id = out(reg) id,
                site = sym $site,
                options(pure, nomem, nostack, preserves_flags),
            );
            $crate::__private::log::Enabled::new(id)
        }
    }};
}

#[cfg(not(target_os = "none"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __site_id {
    ($site:ident) => {
        $crate::__private::log::Enabled::off_the_dpa(&$site)
    };
}
