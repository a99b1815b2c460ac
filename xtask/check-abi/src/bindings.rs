//! Turns bindgen's Rust into names, numbers, and types spelled as flexio-sys spells its own.

use std::collections::HashMap;
use std::ffi::c_char;

use syn::{
    Expr, Field, FnArg, ForeignItem, GenericArgument, Item, Lit, PathArguments, ReturnType,
    Signature, Type, UnOp, UseTree,
};

#[derive(Default)]
pub(crate) struct Bindings {
    aliases: HashMap<String, Type>,
    constants: HashMap<String, i64>,
    functions: HashMap<String, Signature>,
    records: HashMap<String, (&'static str, Vec<Field>)>,
}

/// A struct or a union.
pub(crate) struct Record {
    pub(crate) keyword: &'static str,
    /// Names and types, with the members of an anonymous union in its place.
    pub(crate) members: Vec<(String, String)>,
}

impl Bindings {
    pub(crate) fn parse(source: &str) -> syn::Result<Self> {
        let mut bindings = Self::default();
        for item in syn::parse_file(source)?.items {
            bindings.add(item);
        }
        Ok(bindings)
    }

    fn add(&mut self, item: Item) {
        match item {
            Item::Const(item) => self
                .constants
                .extend(integer(&item.expr).map(|value| (item.ident.to_string(), value))),
            Item::Struct(item) => {
                self.records.insert(
                    item.ident.to_string(),
                    ("struct", item.fields.into_iter().collect()),
                );
            }
            Item::Union(item) => {
                self.records.insert(
                    item.ident.to_string(),
                    ("union", item.fields.named.into_iter().collect()),
                );
            }
            Item::Type(item) => {
                self.aliases.insert(item.ident.to_string(), *item.ty);
            }
            // A typedef of an enum arrives as `use self::old as new`.
            Item::Use(item) => {
                if let UseTree::Path(path) = item.tree
                    && let UseTree::Rename(syn::UseRename { ident, rename, .. }) = *path.tree
                {
                    self.aliases
                        .insert(rename.to_string(), syn::parse_quote!(#ident));
                }
            }
            Item::ForeignMod(block) => {
                for item in block.items {
                    if let ForeignItem::Fn(function) = item {
                        self.functions
                            .insert(function.sig.ident.to_string(), function.sig);
                    }
                }
            }
            _ => {}
        }
    }

    pub(crate) fn constant(&self, name: &str) -> Option<i64> {
        self.constants.get(name).copied()
    }

    pub(crate) fn prototype(&self, name: &str) -> Option<String> {
        let signature = self.functions.get(name)?;
        let parameters = signature
            .inputs
            .iter()
            .filter_map(|parameter| match parameter {
                FnArg::Typed(parameter) => Some(self.spell(&parameter.ty)),
                FnArg::Receiver(_) => None,
            });
        let returns = match &signature.output {
            ReturnType::Default => "void".into(),
            ReturnType::Type(_, ty) => self.spell(ty),
        };
        Some(flexio_sys::describe::prototype(
            parameters,
            signature.variadic.is_some(),
            &returns,
        ))
    }

    /// `None` unless the headers define it; a forward declaration is not enough.
    pub(crate) fn record(&self, name: &str) -> Option<Record> {
        let (keyword, fields) = self.records.get(name)?;
        let mut members = Vec::new();
        for field in fields {
            let (name, ty) = (field.ident.as_ref()?.to_string(), self.spell(&field.ty));
            if name == "_unused" {
                return None;
            } else if name.starts_with("__bindgen_anon_") {
                members.extend(self.record(&ty)?.members);
            } else if !["_bitfield_", "_bindgen_", "__bindgen_"]
                .iter()
                .any(|made_up| name.starts_with(made_up))
            {
                members.push((c_name(name), self.first_of_unnamed_union(&ty).unwrap_or(ty)));
            }
        }
        Some(Record { keyword, members })
    }

    /// flexio-sys declares a member whose type is a union without a name as that union's first member.
    fn first_of_unnamed_union(&self, ty: &str) -> Option<String> {
        match self.records.get(ty)? {
            ("union", fields) if ty.contains("__bindgen_ty_") => {
                Some(self.spell(&fields.first()?.ty))
            }
            _ => None,
        }
    }

    /// Typedefs are resolved and `const` is dropped, since neither changes the ABI.
    fn spell(&self, ty: &Type) -> String {
        match ty {
            Type::Ptr(pointer) => format!("*{}", self.spell(&pointer.elem)),
            Type::Array(array) => format!(
                "[{}; {}]",
                self.spell(&array.elem),
                integer(&array.len).unwrap_or(0)
            ),
            Type::Path(path) => path
                .path
                .segments
                .last()
                .map(|last| self.spell_named(last))
                .unwrap_or_default(),
            _ => "unknown".into(),
        }
    }

    fn spell_named(&self, segment: &syn::PathSegment) -> String {
        let name = segment.ident.to_string();
        if let PathArguments::AngleBracketed(generic) = &segment.arguments
            && let Some(GenericArgument::Type(element)) = generic.args.first()
            && name == "__IncompleteArrayField"
        {
            return format!("[{}; 0]", self.spell(element));
        }
        match name.as_str() {
            "Option" => "*fn",
            "c_void" => "void",
            "c_char" if c_char::MIN == 0 => "u8",
            "c_char" | "c_schar" => "i8",
            "c_uchar" => "u8",
            "c_short" => "i16",
            "c_ushort" => "u16",
            // The status is declared as an enum, but failures come back negated.
            "c_int" | "flexio_status" => "i32",
            "c_uint" => "u32",
            "c_long" | "c_longlong" | "isize" => "i64",
            "c_ulong" | "c_ulonglong" | "usize" => "u64",
            "FILE" => "FILE",
            // The export behind the macro `ibv_query_port` hides the struct under another name.
            "_compat_ibv_port_attr" => "ibv_port_attr",
            name => {
                return self
                    .aliases
                    .get(name)
                    .map_or_else(|| name.into(), |target| self.spell(target));
            }
        }
        .into()
    }
}

/// Undoes the underscore that bindgen appends to a Rust keyword.
fn c_name(name: String) -> String {
    match name.strip_suffix('_') {
        Some(keyword) if syn::parse_str::<syn::Ident>(keyword).is_err() => keyword.into(),
        _ => name,
    }
}

fn integer(expression: &Expr) -> Option<i64> {
    match expression {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Int(literal),
            ..
        }) => literal.base10_parse().ok(),
        Expr::Unary(syn::ExprUnary {
            op: UnOp::Neg(_),
            expr,
            ..
        }) => integer(expr).map(|value| -value),
        _ => None,
    }
}
