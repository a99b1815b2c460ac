//! This crate's view of the C ABI as data, for comparing with headers. Not a stable interface.

use std::ffi::c_void;
use std::fmt;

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

/// Two types that print alike are passed alike: `u32`, `*flexio_cq`, `[u8; 16]`, `*fn`.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Void => f.write_str("void"),
            Self::Bool => f.write_str("bool"),
            Self::Int { bytes, signed } => {
                write!(f, "{}{}", if *signed { 'i' } else { 'u' }, bytes * 8)
            }
            Self::Pointer(to) => write!(f, "*{to}"),
            Self::Array(of, count) => write!(f, "[{of}; {count}]"),
            Self::Code | Self::Opaque("flexio_func_t") => f.write_str("fn"),
            Self::Opaque(name) | Self::Struct(Struct { name, .. }) => f.write_str(name),
            Self::Union(_) => f.write_str("union"),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Struct {
    pub name: &'static str,
    pub size: usize,
    pub align: usize,
    pub fields: &'static [Field],
}

impl Struct {
    /// The fields as C names them: the members of an anonymous union stand in its place.
    pub fn members(&self) -> impl Iterator<Item = Field> {
        self.fields.iter().flat_map(|&field| match field.ty {
            Type::Union(members) => members
                .iter()
                .map(|(name, layout)| Field {
                    name,
                    size: layout.size,
                    ty: Type::Struct(layout),
                    ..field
                })
                .collect(),
            _ => vec![field],
        })
    }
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

impl Function {
    /// The prototype without names, such as `(*flexio_sq) -> u32`.
    pub fn prototype(&self) -> String {
        prototype(
            self.parameters.iter().map(Type::to_string),
            self.variadic,
            &self.returns.to_string(),
        )
    }
}

/// Spells a prototype as [`Function::prototype`] does.
pub fn prototype(
    parameters: impl Iterator<Item = String>,
    variadic: bool,
    returns: &str,
) -> String {
    let parameters: Vec<_> = parameters.chain(variadic.then(|| "...".into())).collect();
    format!("({}) -> {returns}", parameters.join(", "))
}

pub const FUNCTIONS: &[Function] = crate::api::FUNCTIONS;
pub const FLEXIO_STRUCTS: &[Struct] = crate::flexio::STRUCTS;
pub const FLEXIO_CONSTANTS: &[Constant] = crate::constants::flexio::CONSTANTS;
pub const RDMA_CORE_STRUCTS: &[Struct] = crate::rdma_core::STRUCTS;
pub const RDMA_CORE_CONSTANTS: &[Constant] = crate::constants::rdma_core::CONSTANTS;
pub const RDMA_CM_STRUCTS: &[Struct] = crate::rdma_cm::STRUCTS;
pub const RDMA_CM_CONSTANTS: &[Constant] = crate::rdma_cm::CONSTANTS;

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
    libc::sockaddr => Type::Opaque("sockaddr"),
    libc::sockaddr_storage => Type::Opaque("sockaddr_storage"),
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
