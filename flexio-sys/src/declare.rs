//! Macros that declare a C item together with its description, so that the two cannot drift apart.

/// Declares types that are only ever behind a pointer.
macro_rules! opaque {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[repr(C)]
        #[derive(Debug)]
        pub struct $name {
            _data: [u8; 0],
            _foreign: std::marker::PhantomData<(*mut u8, std::marker::PhantomPinned)>,
        }

        impl crate::describe::Describe for $name {
            const TYPE: crate::describe::Type = crate::describe::Type::Opaque(stringify!($name));
        }
    )*};
}

/// Declares structs whose fields are all valid when zero, and lists them in `STRUCTS`.
macro_rules! structs {
    ($(
        $(#[$meta:meta])*
        struct $name:ident { $($(#[$doc:meta])* $field:ident: $ty:ty,)* }
    )*) => {
        $(
            #[repr(C)]
            $(#[$meta])*
            #[derive(Clone, Copy, Debug)]
            pub struct $name { $($(#[$doc])* pub $field: $ty,)* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: the fields are numbers, booleans, raw pointers and structs of those.
                    unsafe { std::mem::zeroed() }
                }
            }

            impl crate::describe::Describe for $name {
                const TYPE: crate::describe::Type =
                    crate::describe::Type::Struct(&<Self as crate::padded::Sealed>::LAYOUT);
            }

            impl crate::padded::Sealed for $name {
                const LAYOUT: crate::describe::Struct = crate::describe::Struct {
                    name: stringify!($name),
                    size: size_of::<$name>(),
                    align: align_of::<$name>(),
                    fields: &[$(crate::describe::Field {
                        name: crate::describe::c_name(stringify!($field)),
                        offset: std::mem::offset_of!($name, $field),
                        size: size_of::<$ty>(),
                        ty: <$ty as crate::describe::Describe>::TYPE,
                    },)*],
                };
            }

            impl crate::CStruct for $name {}
        )*

        pub(crate) const STRUCTS: &[crate::describe::Struct] =
            &[$(<$name as crate::padded::Sealed>::LAYOUT,)*];
    };
}

/// Declares constants, grouped by type, and lists them in `CONSTANTS`.
macro_rules! constants {
    ($($ty:ty { $($(#[$doc:meta])* $name:ident = $value:expr;)* })*) => {
        $($($(#[$doc])* pub const $name: $ty = $value;)*)*

        pub(crate) const CONSTANTS: &[crate::describe::Constant] = &[$($(
            crate::describe::Constant { name: stringify!($name), value: $name as i64 },
        )*)*];
    };
}
