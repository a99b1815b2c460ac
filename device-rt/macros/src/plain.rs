//! `#[plain]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ItemStruct;
use syn::ext::IdentExt;
use syn::spanned::Spanned;

use crate::Mistakes;

pub(crate) fn expand(abi: &TokenStream, options: TokenStream, item: TokenStream) -> TokenStream {
    let mut mistakes = Mistakes::default();
    mistakes.refuse_options(options);
    let Ok(record) = syn::parse2::<ItemStruct>(item.clone()) else {
        mistakes.add(
            &item,
            "only a struct can be `#[plain]`; for an enum, share its number",
        );
        return mistakes.or_else(item, TokenStream::new);
    };
    check("#[plain]", &record, &mut mistakes);

    mistakes.or_else(&record, || {
        let ident = &record.ident;
        let name = ident.unraw().to_string();
        let fields = record.fields.iter().enumerate().map(|(position, field)| {
            let name = name_of(position, field);
            let ty = &field.ty;
            quote_spanned!(ty.span()=> (#name, <#ty as #abi::Plain>::SHAPE))
        });
        let types = record.fields.iter().map(|field| &field.ty);
        let zerocopy = quote!(#abi::zerocopy);
        let zerocopy_path = zerocopy.to_string().replace(' ', "");
        let zerocopy_path = zerocopy_path.trim_start_matches("::");
        quote! {
            #[derive(Clone, Copy, #zerocopy::FromBytes, #zerocopy::IntoBytes, #zerocopy::Immutable)]
            #[zerocopy(crate = #zerocopy_path)]
            #[repr(C)]
            #record

            // SAFETY: the shape lists the fields, and the assertion rules out anything else.
            unsafe impl #abi::Plain for #ident {
                const SHAPE: #abi::Shape = {
                    let size = 0 #(+ ::core::mem::size_of::<#types>())*;
                    ::core::assert!(::core::mem::size_of::<Self>() == size && ::core::mem::align_of::<Self>() <= 8);
                    #abi::Shape::Struct(#name, &[#(#fields),*])
                };
            }
        }
    })
}

/// Refuses what would let the two sides lay the struct out differently.
pub(crate) fn check(attribute: &str, record: &ItemStruct, mistakes: &mut Mistakes) {
    if !record.generics.params.is_empty() {
        mistakes.add(
            &record.generics,
            &format!("a `{attribute}` struct cannot be generic"),
        );
    }
    for repr in record.attrs.iter().filter(|it| it.path().is_ident("repr")) {
        mistakes.add(
            repr,
            &format!("`{attribute}` sets the representation itself"),
        );
    }

    let field_attributes = record.fields.iter().flat_map(|field| &field.attrs);
    for cfg in field_attributes.filter(|it| it.path().is_ident("cfg")) {
        mistakes.add(cfg, "host and device must see the same fields");
    }
}

pub(crate) fn name_of(position: usize, field: &syn::Field) -> String {
    let named = |ident: &syn::Ident| ident.unraw().to_string();
    field.ident.as_ref().map_or(position.to_string(), named)
}
