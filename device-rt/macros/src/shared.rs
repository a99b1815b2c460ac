//! `#[shared]`.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{ItemStruct, parse_quote_spanned};

use crate::{Mistakes, plain};

pub(crate) fn expand(abi: &TokenStream, options: TokenStream, item: TokenStream) -> TokenStream {
    let mut mistakes = Mistakes::default();
    mistakes.refuse_options(options);
    let Ok(mut record) = syn::parse2::<ItemStruct>(item.clone()) else {
        mistakes.add(&item, "only a struct can be `#[shared]`");
        return mistakes.or_else(item, TokenStream::new);
    };
    plain::check("#[shared]", &record, &mut mistakes);

    // The twin is the plain `...Value` struct that the host uses. Only the twin gets the derives,
    // since atomics can be neither cloned nor compared.
    let mut twin = record.clone();
    record.attrs.retain(|it| !it.path().is_ident("derive"));
    mistakes.or_else(&record, || {
        let (ident, name) = (&record.ident, record.ident.unraw().to_string());
        let summary = format!("The value of a [`{name}`], with an integer for each atomic.");
        twin.ident = format_ident!("{name}Value", span = ident.span());
        twin.attrs.retain(|it| !it.path().is_ident("doc"));
        for field in &mut twin.fields {
            let ty = &field.ty;
            field.ty = parse_quote_spanned!(ty.span()=> <#ty as #abi::Member>::Value);
        }
        let value = &twin.ident;
        let twin = quote!(#[doc = #summary] #[allow(dead_code)] #twin);
        let twin = plain::expand(abi, TokenStream::new(), twin);

        let fields = record.fields.iter().enumerate().map(|(position, field)| {
            let (name, ty) = (plain::name_of(position, field), &field.ty);
            quote_spanned!(ty.span()=> (#name, <#ty as #abi::Member>::SHAPE))
        });
        quote! {
            #[repr(C)]
            #record

            #twin

            // SAFETY: the shape lists the fields. The twin has fields of the same sizes and no
            // padding, so the assertion rules out padding here.
            unsafe impl #abi::Member for #ident {
                type Value = #value;
                const SHAPE: #abi::Shape = {
                    ::core::assert!(
                        ::core::mem::size_of::<Self>() == ::core::mem::size_of::<#value>()
                    );
                    #abi::Shape::Struct(#name, &[#(#fields),*])
                };
            }

            // SAFETY: as above.
            unsafe impl #abi::SealedElement for #ident {}

            impl #abi::Element for #ident {
                type Value = #value;
                const KIND: #abi::manifest::Kind = #abi::manifest::Kind::MIXED;
                const ELEMENT_SHAPE: #abi::Shape = <Self as #abi::Member>::SHAPE;
            }
        }
    })
}
