//! The values that a record can carry, each in one word.

use core::net::Ipv4Addr;

use dpa_abi::log::Type;
use dpa_abi::{CqNumber, DeviceAddress, MemoryKey, QueueNumber};

/// A value that can be logged: an [`Integer`], `bool`, `char`, `&'static str`, [`Ipv4Addr`] or
/// [`Mac`], or a reference to one.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be logged",
    note = "log integers of up to 64 bits, `bool`, `char`, `&'static str`, `Ipv4Addr` or `log::Mac`"
)]
pub trait Argument: sealed::Word {}

/// An [`Argument`] that can also be shown in hexadecimal, octal or binary.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not an integer of up to 64 bits, as this format needs"
)]
pub trait Integer: Argument {}

pub(super) mod sealed {
    #[expect(
        unnameable_types,
        reason = "sealed: the host can format only these types"
    )]
    pub trait Word {
        const TYPE: super::Type;
        fn word(&self) -> u64;
    }
}

/// Shows six bytes as a MAC address.
///
/// ```
/// use device_rt::{info, log::Mac};
///
/// fn learned(source: [u8; 6], address: [u8; 4]) {
///     info!("{} is at {}", core::net::Ipv4Addr::from(address), Mac(source));
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Mac(pub [u8; 6]);

macro_rules! arguments {
    ($($($type:ty),+: $tag:ident $(+ $marker:ident)? = |$value:pat_param| $word:expr;)*) => {$(
        arguments!(@each [$($type),+] $tag [$($marker)?] $value, $word);
    )*};
    (@each [$($type:ty),+] $tag:ident $marker:tt $value:pat_param, $word:expr) => {$(
        impl sealed::Word for $type {
            const TYPE: Type = Type::$tag;

            #[inline(always)]
            fn word(&self) -> u64 {
                let $value = *self;
                $word
            }
        }
        impl Argument for $type {}
        arguments!(@mark $type, $marker);
    )+};
    (@mark $type:ty, [$($marker:ident)?]) => { $(impl $marker for $type {})? };
}

arguments! {
    u8, u16, u32, usize: UNSIGNED + Integer = |number| number as u64;
    u64: UNSIGNED + Integer = |number| number;
    CqNumber, QueueNumber, MemoryKey, DeviceAddress: UNSIGNED + Integer = |id| id.0.word();
    i8: I8 + Integer = |number| number as u64;
    i16: I16 + Integer = |number| number as u64;
    i32: I32 + Integer = |number| number as u64;
    i64, isize: I64 + Integer = |number| number as u64;
    bool: BOOL = |flag| flag.into();
    char: CHAR = |letter| letter.into();
    Ipv4Addr: IPV4 = |address| u32::from_le_bytes(address.octets()).into();
    Mac: MAC = |Mac([a, b, c, d, e, f])| u64::from_le_bytes([a, b, c, d, e, f, 0, 0]);
    // An image lies below 4 GiB, so its addresses fit 32 bits. The host shows other text as
    // unknown.
    &'static str: STR = |text| (text.as_ptr() as u64).min(u32::MAX.into()) | (text.len() as u64) << 32;
}

macro_rules! references {
    ($($reference:ty),*) => {$(
        impl<T: Argument> sealed::Word for $reference {
            const TYPE: Type = T::TYPE;

            #[inline(always)]
            fn word(&self) -> u64 {
                T::word(self)
            }
        }
        impl<T: Argument> Argument for $reference {}
        impl<T: Integer> Integer for $reference {}
    )*};
}
references!(&T, &mut T);
