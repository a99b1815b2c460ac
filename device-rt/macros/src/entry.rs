//! `#[event_handler]` and `#[rpc]`: an exported stub beside the user's unchanged function, and a
//! line in the manifest.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::spanned::Spanned;
use syn::{ItemFn, ReturnType, Signature};

use crate::Mistakes;
use crate::parameter::Parameter;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Role {
    Handler,
    Rpc,
}

pub(crate) fn expand(role: Role, options: TokenStream, item: TokenStream) -> TokenStream {
    let mut mistakes = Mistakes::default();
    mistakes.refuse_options(options);
    let Ok(mut function) = syn::parse2::<ItemFn>(item.clone()) else {
        mistakes.add(&item, "an entry point is a function");
        return mistakes.or_else(item, TokenStream::new);
    };
    check_signature(role, &function.sig, &mut mistakes);
    let mut parameters: Vec<Parameter> = Vec::new();
    for argument in &mut function.sig.inputs {
        let Some(parameter) = Parameter::parse(role, argument, &mut mistakes) else {
            continue;
        };
        if parameters
            .iter()
            .any(|earlier| earlier.name == parameter.name)
        {
            mistakes.add(
                argument,
                "the host ignores leading underscores, so this name is taken",
            );
        }
        parameters.push(parameter);
    }
    mistakes.or_else(&function, || {
        let stub = stub(role, &function.sig, &parameters);
        quote! {
            #[allow(clippy::too_many_arguments, reason = "the host supplies each by name")]
            #function
            const _: () = { #stub };
        }
    })
}

fn check_signature(role: Role, signature: &Signature, mistakes: &mut Mistakes) {
    if let Some(keyword) = &signature.asyncness {
        mistakes.add(
            keyword,
            "an entry point runs to completion; it cannot be `async`",
        );
    }
    if let Some(keyword) = &signature.unsafety {
        mistakes.add(
            keyword,
            "the runtime calls this function, so it cannot be `unsafe`",
        );
    }
    if !signature.generics.params.is_empty() {
        mistakes.add(&signature.generics, "an entry point cannot be generic");
    }
    if is_reserved(&signature.ident.unraw().to_string()) {
        mistakes.add(&signature.ident, "an entry point is exported under its name, and the compiler or libflexio uses this one");
    }
    if role == Role::Handler && matches!(signature.output, ReturnType::Default) {
        mistakes.add(
            &signature.ident,
            "a handler says what comes next: add `-> Next`",
        );
    }
}

/// Whether a stub of this name would replace a function that compiled code or libflexio calls.
fn is_reserved(name: &str) -> bool {
    const LIBRARY: [&str; 6] = ["memcpy", "memmove", "memset", "memcmp", "bcmp", "strlen"];
    const FLOAT: [&str; 3] = ["fmod", "fmin", "fmax"];
    let internal = name.starts_with('_') && name != "__dpa_control";
    internal
        || name.starts_with("flexio_")
        || LIBRARY.contains(&name)
        || FLOAT.iter().any(|float| name.starts_with(float))
}

fn stub(role: Role, signature: &Signature, parameters: &[Parameter]) -> TokenStream {
    let rt = quote!(::device_rt::__private);
    let function = &signature.ident;
    let symbol = function.unraw().to_string();
    let result = match &signature.output {
        ReturnType::Default => quote!(()),
        ReturnType::Type(_, ty) => quote!(#ty),
    };

    // The slots form a list of nested pairs, so that the runtime can walk them by trait recursion.
    let (mut markers, mut slots, mut arguments, mut needs) = (vec![], vec![], vec![], vec![]);
    let (mut place, mut list) = (quote!(__slots), quote!(slots));
    for (position, parameter) in parameters.iter().enumerate() {
        let marker = format_ident!("__FirstValue{position}");
        let (name, slot) = (&parameter.name, parameter.slot(&marker));
        markers.extend(parameter.marker(&marker));
        arguments.push(parameter.lend(&quote!(#place.first)));
        needs.push(quote! {
            #rt::parameter::<#slot>(#name, ::core::mem::offset_of!(__Block, #list.first))
        });
        slots.push(slot);
        place.extend(quote!(.rest));
        list.extend(quote!(.rest));
    }
    let slots = slots
        .iter()
        .rfold(quote!(()), |rest, first| quote!(#rt::Pair<#first, #rest>));

    let call = quote_spanned!(signature.output.span()=> #function(#(#arguments),*));
    let (entry, block, returns, run) = match role {
        Role::Handler => (
            quote!(handler::<#slots>),
            quote!(HandlerBlock),
            quote!(()),
            quote!(activate),
        ),
        Role::Rpc => (
            quote!(rpc::<#slots, #result>),
            quote!(RpcBlock),
            quote!(u64),
            quote!(serve),
        ),
    };
    quote! {
        #(#markers)*
        type __Block = #rt::#block<#slots>;

        #rt::manifest!(#rt::#entry(#symbol, &[#(#needs),*]));

        #[cfg_attr(target_os = "none", unsafe(export_name = #symbol))]
        #[cfg_attr(target_os = "none", unsafe(link_section = concat!(".text.dpa_entry.", #symbol)))]
        #[allow(dead_code)]
        unsafe extern "C" fn __stub(__block: *mut __Block) -> #returns {
            let __body = #rt::body::<#slots, _, _>(#[inline(always)] |__slots| #call);
            // SAFETY: the host laid `block` out as the manifest above describes it.
            unsafe { #rt::#run(__block, __body) }
        }
    }
}
