//! This crate's view of the C ABI as data, for comparing with headers. Not a stable interface.

use std::ffi::c_void;

use crate::Library;

/// A C type, down to what decides the ABI.
#[derive(Clone, Copy, Debug)]
pub enum Type {
    Void,
    Bool,
    Int {
        bytes: usize,
        signed: bool,
    },
    Pointer(&'static Type),
    Array(&'static Type, usize),
    Opaque(&'static str),
    Struct(&'static Struct),
    /// An anonymous union of structs, by the names of its members.
    Union(&'static [(&'static str, Struct)]),
    /// Code: what a function pointer points at.
    Code,
}

#[derive(Clone, Copy, Debug)]
pub struct Struct {
    pub name: &'static str,
    pub size: usize,
    pub align: usize,
    pub fields: &'static [Field],
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub name: &'static str,
    pub offset: usize,
    pub size: usize,
    pub ty: Type,
}

#[derive(Clone, Copy, Debug)]
pub struct Constant {
    pub name: &'static str,
    pub value: i64,
}

#[derive(Clone, Copy, Debug)]
pub struct Function {
    pub name: &'static str,
    pub library: Library,
    /// The ELF symbol version; empty for libflexio, which has none.
    pub version: &'static str,
    pub optional: bool,
    pub variadic: bool,
    pub parameters: &'static [Type],
    pub returns: Type,
}

pub const FUNCTIONS: &[Function] = crate::api::FUNCTIONS;
pub const FLEXIO_STRUCTS: &[Struct] = crate::flexio::STRUCTS;
pub const FLEXIO_CONSTANTS: &[Constant] = crate::constants::flexio::CONSTANTS;
pub const RDMA_CORE_STRUCTS: &[Struct] = crate::rdma_core::STRUCTS;
pub const RDMA_CORE_CONSTANTS: &[Constant] = crate::constants::rdma_core::CONSTANTS;

/// Strips the `r#` of a field whose C name is a Rust keyword.
pub(crate) const fn c_name(field: &'static str) -> &'static str {
    match field.as_bytes() {
        [b'r', b'#', ..] => field.split_at(2).1,
        _ => field,
    }
}

pub(crate) trait Describe {
    const TYPE: Type;
}

macro_rules! describe {
    ($($ty:ty => $description:expr,)*) => {$(
        impl Describe for $ty {
            const TYPE: Type = $description;
        }
    )*};
    ($($int:ty),*) => {
        describe! { $($int => Type::Int { bytes: size_of::<$int>(), signed: <$int>::MIN != 0 },)* }
    };
}

describe!(i8, u8, u16, i32, u32, i64, u64, usize);
describe! {
    () => Type::Void,
    c_void => Type::Void,
    bool => Type::Bool,
    libc::FILE => Type::Opaque("FILE"),
    Option<crate::flexio_func_arg_pack_fn_t> => Type::Pointer(&Type::Code),
}

impl<T: Describe> Describe for *const T {
    const TYPE: Type = Type::Pointer(&T::TYPE);
}

impl<T: Describe> Describe for *mut T {
    const TYPE: Type = Type::Pointer(&T::TYPE);
}

impl<T: Describe, const N: usize> Describe for [T; N] {
    const TYPE: Type = Type::Array(&T::TYPE, N);
}
