//! One parameter of an entry point: the slot that holds it, and how the stub lends it.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{Attribute, Expr, FnArg, Meta, Pat, Type};

use crate::Mistakes;
use crate::entry::Role;

pub(crate) struct Parameter {
    pub(crate) name: String,
    /// The type, without the reference if it had one.
    ty: Type,
    passing: Passing,
}

enum Passing {
    Value,
    Shared,
    Exclusive,
    /// `#[state]`, with its first value; all zeros if there is none.
    State(Option<Box<Expr>>),
}

impl Parameter {
    /// Also removes `#[state]` from the argument, since the compiler does not know that attribute.
    pub(crate) fn parse(role: Role, argument: &mut FnArg, mistakes: &mut Mistakes) -> Option<Self> {
        let FnArg::Typed(argument) = argument else {
            mistakes.add(argument, "an entry point is a free function");
            return None;
        };
        let state: Vec<Attribute> = argument
            .attrs
            .extract_if(.., |attribute| attribute.path().is_ident("state"))
            .collect();
        let Pat::Ident(pattern) = &*argument.pat else {
            mistakes.add(
                &argument.pat,
                "the host supplies each parameter by name, so give it one",
            );
            return None;
        };
        let (ty, mut passing) = match &*argument.ty {
            Type::Reference(reference) => {
                if let Some(lifetime) = &reference.lifetime {
                    mistakes.add(
                        lifetime,
                        "this is lent for one activation; remove the lifetime",
                    );
                }
                let exclusive = reference.mutability.is_some();
                (
                    &*reference.elem,
                    if exclusive {
                        Passing::Exclusive
                    } else {
                        Passing::Shared
                    },
                )
            }
            other => (other, Passing::Value),
        };
        if let Some(attribute) = state.first() {
            if role == Role::Rpc {
                mistakes.add(
                    attribute,
                    "an RPC has no state; give it a shared slice or a static",
                );
            } else if !matches!(passing, Passing::Exclusive) {
                mistakes.add(&argument.ty, "state is lent as `&mut`");
            }
            passing = Passing::State(first_value(attribute, mistakes));
        }
        let name = pattern
            .ident
            .unraw()
            .to_string()
            .trim_start_matches('_')
            .to_owned();
        Some(Self {
            name,
            ty: ty.clone(),
            passing,
        })
    }

    /// The slot's type. `marker` is an unused name for the type that holds a state's first value.
    pub(crate) fn slot(&self, marker: &syn::Ident) -> TokenStream {
        let ty = &self.ty;
        let span = ty.span();
        let rt = quote_spanned!(span=> ::device_rt::__private);
        match self.passing {
            Passing::Value => quote_spanned!(span=> #rt::Value<#ty>),
            Passing::Shared => quote_spanned!(span=> <#ty as #rt::Shared>::Slot),
            Passing::Exclusive => quote_spanned!(span=> <#ty as #rt::Exclusive>::Slot),
            Passing::State(None) => quote_spanned!(span=> #rt::ZeroedState<#ty>),
            Passing::State(Some(_)) => quote_spanned!(span=> #rt::State<#marker>),
        }
    }

    /// For state with a first value, the definition of `marker`.
    pub(crate) fn marker(&self, marker: &syn::Ident) -> Option<TokenStream> {
        let Passing::State(Some(first)) = &self.passing else {
            return None;
        };
        let ty = &self.ty;
        Some(quote! {
            struct #marker;
            impl ::device_rt::__private::FirstValue for #marker {
                type Type = #ty;
                const VALUE: #ty = #first;
            }
        })
    }

    /// The expression to pass as the argument, given the expression for its slot.
    pub(crate) fn lend(&self, slot: &TokenStream) -> TokenStream {
        let (ty, rt) = (&self.ty, quote!(::device_rt::__private));
        match self.passing {
            Passing::Value => quote!(#slot.get()),
            Passing::Shared => quote!(<#ty as #rt::Shared>::lend(&#slot)),
            Passing::Exclusive => quote!(<#ty as #rt::Exclusive>::lend(&mut #slot)),
            Passing::State(_) => quote!(#slot.lend()),
        }
    }
}

fn first_value(attribute: &Attribute, mistakes: &mut Mistakes) -> Option<Box<Expr>> {
    if matches!(attribute.meta, Meta::Path(_)) {
        return None;
    }
    let value = attribute.parse_args();
    if value.is_err() {
        mistakes.add(
            attribute,
            "write `#[state]` for all zeros, or `#[state(FIRST_VALUE)]`",
        );
    }
    value.ok()
}
