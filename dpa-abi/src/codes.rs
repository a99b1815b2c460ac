//! Hardware codes as open enums: a value that is not listed is kept, and prints as a number.

macro_rules! codes {
    ($(#[$doc:meta])* $name:ident { $($code:ident = $value:literal, $words:literal;)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct $name(pub u8);

        impl $name {
            $(
                #[doc = concat!("`", stringify!($value), "`: ", $words, ".")]
                pub const $code: Self = Self($value);
            )*

            /// Whether the code is one of those above.
            pub fn is_known(self) -> bool {
                [$($value),*].contains(&self.0)
            }
        }

        impl core::fmt::Display for $name {
            fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
                match *self {
                    $(Self::$code => f.write_str($words),)*
                    Self(other) => write!(f, "unknown ({other:#04x})"),
                }
            }
        }
    };
}
