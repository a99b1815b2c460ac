//! `#[error_handler]`.

use proc_macro2::TokenStream;
use quote::{quote, quote_spanned};
use syn::ItemFn;
use syn::spanned::Spanned;

use crate::Mistakes;

pub(crate) fn expand(options: TokenStream, item: TokenStream) -> TokenStream {
    let mut mistakes = Mistakes::default();
    mistakes.refuse_options(options);
    let Ok(function) = syn::parse2::<ItemFn>(item.clone()) else {
        mistakes.add(&item, "an error handler is a function");
        return mistakes.or_else(item, TokenStream::new);
    };
    if !function.sig.inputs.is_empty() {
        mistakes.add(
            &function.sig.inputs,
            "an error handler is given nothing; use statics",
        );
    }
    let name = &function.sig.ident;
    let handler = quote_spanned!(function.sig.span()=> #name);
    mistakes.or_else(&function, || {
        quote! {
            #function
            const _: () = {
                #[cfg_attr(target_os = "none", unsafe(export_name = "__dpa_error_handler"))]
                #[cfg_attr(target_os = "none", unsafe(link_section = ".text.dpa_entry.error"))]
                #[allow(dead_code)]
                unsafe extern "C" fn __stub() -> ! {
                    let __handler: fn() = #handler;
                    // SAFETY: only the RTOS calls this, once, as the start of a thread.
                    unsafe { ::device_rt::__private::after_error(__handler) }
                }
            };
        }
    })
}
