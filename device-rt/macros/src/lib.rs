//! The attribute macros of `device-rt` and `dpa-abi`, which document and re-export them.

mod entry;
mod error_handler;
mod log;
mod parameter;
mod plain;
mod shared;

use proc_macro::TokenStream;
use quote::quote;

use entry::Role;

#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn event_handler(options: TokenStream, item: TokenStream) -> TokenStream {
    entry::expand(Role::Handler, options.into(), item.into()).into()
}

#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn rpc(options: TokenStream, item: TokenStream) -> TokenStream {
    entry::expand(Role::Rpc, options.into(), item.into()).into()
}

#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn error_handler(options: TokenStream, item: TokenStream) -> TokenStream {
    error_handler::expand(options.into(), item.into()).into()
}

#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn plain(options: TokenStream, item: TokenStream) -> TokenStream {
    plain::expand(&quote!(::dpa_abi), options.into(), item.into()).into()
}

// The same, for a crate that depends on `device-rt` alone.
#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn device_plain(options: TokenStream, item: TokenStream) -> TokenStream {
    plain::expand(&quote!(::device_rt::abi), options.into(), item.into()).into()
}

#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn shared(options: TokenStream, item: TokenStream) -> TokenStream {
    shared::expand(&quote!(::dpa_abi), options.into(), item.into()).into()
}

#[expect(missing_docs, reason = "documented where it is re-exported")]
#[proc_macro_attribute]
pub fn device_shared(options: TokenStream, item: TokenStream) -> TokenStream {
    shared::expand(&quote!(::device_rt::abi), options.into(), item.into()).into()
}

#[doc(hidden)]
#[proc_macro]
pub fn log_site(call: TokenStream) -> TokenStream {
    log::expand(call.into()).into()
}

/// Collects every mistake in an item, so that the user sees them all at once.
#[derive(Default)]
struct Mistakes(proc_macro2::TokenStream);

impl Mistakes {
    fn add(&mut self, place: impl quote::ToTokens, message: &str) {
        self.0
            .extend(syn::Error::new_spanned(place, message).into_compile_error());
    }

    fn refuse_options(&mut self, options: proc_macro2::TokenStream) {
        if !options.is_empty() {
            self.add(options, "this attribute takes no options");
        }
    }

    /// Returns `expansion` if there was no mistake. Otherwise it returns the errors with the
    /// original item, so that uses of the item raise no further errors.
    fn or_else(
        self,
        item: impl quote::ToTokens,
        expansion: impl FnOnce() -> proc_macro2::TokenStream,
    ) -> proc_macro2::TokenStream {
        let errors = self.0;
        if errors.is_empty() {
            expansion()
        } else {
            quote!(#errors #item)
        }
    }
}
