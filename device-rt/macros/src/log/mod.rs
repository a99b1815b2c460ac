//! `info!`, `span!` and the like. Each expands to a JSON description of the call for the host, and
//! to code that records its values.

mod format;

use proc_macro2::{TokenStream, TokenTree};
use quote::{quote, quote_spanned};
use syn::ext::IdentExt;
use syn::parse::{Parse, ParseStream};
use syn::spanned::Spanned;
use syn::{Error, Expr, Ident, LitStr, Token};

use format::{Piece, Reference, quoted};

/// How many values one record holds. A span uses one of them for its start time.
const MAX_VALUES: usize = 6;

struct Call {
    /// The path of `device-rt`.
    runtime: TokenTree,
    /// The name of the macro that the user called.
    kind: Ident,
    stream: Option<LitStr>,
    text: LitStr,
    arguments: Vec<Argument>,
}

struct Argument {
    name: Option<Ident>,
    value: Expr,
    needs_integer: bool,
}

pub(crate) fn expand(input: TokenStream) -> TokenStream {
    syn::parse2(input)
        .and_then(Call::expand)
        .unwrap_or_else(Error::into_compile_error)
}

impl Parse for Call {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let (runtime, _) = (input.parse()?, input.parse::<Token![,]>()?);
        let (kind, _) = (input.parse()?, input.parse::<Token![,]>()?);
        let mut stream = None;
        if input.peek(Ident) && input.peek2(Token![:]) {
            let option: Ident = input.parse()?;
            if option != "stream" {
                return Err(Error::new(
                    option.span(),
                    "the only option is `stream: \"name\"`",
                ));
            }
            input.parse::<Token![:]>()?;
            stream = Some(input.parse()?);
            input.parse::<Token![,]>()?;
        }
        let text = input.parse()?;
        if !input.is_empty() {
            input.parse::<Token![,]>()?;
        }
        let arguments = input.parse_terminated(Argument::parse, Token![,])?;
        Ok(Self {
            runtime,
            kind,
            stream,
            text,
            arguments: arguments.into_iter().collect(),
        })
    }
}

impl Parse for Argument {
    fn parse(input: ParseStream<'_>) -> syn::Result<Self> {
        let mut name = None;
        if input.peek(Ident) && input.peek2(Token![=]) && !input.peek2(Token![==]) {
            name = Some(input.parse::<Ident>()?.unraw());
            input.parse::<Token![=]>()?;
        }
        Ok(Self {
            name,
            value: input.parse()?,
            needs_integer: false,
        })
    }
}

impl Call {
    fn expand(mut self) -> syn::Result<TokenStream> {
        let (description, limit, method, otherwise) = match self.kind.to_string().as_str() {
            "span" => (
                self.fields()?,
                MAX_VALUES - 1,
                quote!(span),
                Some(quote!(idle_span)),
            ),
            "event" => (self.fields()?, MAX_VALUES, quote!(event), None),
            _ => (self.pieces()?, MAX_VALUES, quote!(message), None),
        };
        let Self { runtime, kind, .. } = &self;
        if let Some(extra) = self.arguments.get(limit) {
            let message = format!("`{kind}!` takes at most {limit} values");
            return Err(Error::new_spanned(&extra.value, message));
        }
        let stream = self.stream.as_ref();
        let stream = stream.map_or("null".into(), |name| quoted(&name.value()));
        let json = format!("{{\"kind\":\"{kind}\",\"stream\":{stream},{description}}}");

        let log = quote!(#runtime::__private::log);
        let values = self.arguments.iter().map(
            |Argument {
                 value,
                 needs_integer,
                 ..
             }| {
                let encode = if *needs_integer {
                    quote!(integer)
                } else {
                    quote!(value)
                };
                let borrowed = quote_spanned!(value.span()=> &(#value));
                quote!(#log::#encode(#borrowed))
            },
        );
        let otherwise = otherwise.map_or(quote!(()), |function| quote!(#log::#function()));
        let site = Ident::new("site", proc_macro2::Span::mixed_site());
        Ok(quote! {
            match #log::enabled!(#kind, #json) {
                ::core::option::Option::Some(#site) => #site.#method([#(#values),*]),
                ::core::option::Option::None => #otherwise,
            }
        })
    }

    /// Returns the JSON for a message, and adds the variables that its format captures to the
    /// arguments.
    fn pieces(&mut self) -> syn::Result<String> {
        let at_format = |message: String| Error::new(self.text.span(), message);
        let given = self.arguments.len();
        let mut used = vec![false; given];
        let mut pieces = Vec::new();
        for piece in format::parse(&self.text.value()).map_err(at_format)? {
            let (reference, spec) = match piece {
                Piece::Placeholder(reference, spec) => (reference, spec),
                Piece::Text(text) => {
                    pieces.push(quoted(&text));
                    continue;
                }
            };
            let index = match reference {
                Reference::Position(index) if index < given => index,
                Reference::Position(index) => {
                    let wanted = index.saturating_add(1);
                    return Err(at_format(format!(
                        "this format needs argument {wanted}, but the call has {given}"
                    )));
                }
                Reference::Name(name) => named(&mut self.arguments, &name, &self.text)?,
            };
            if let Some(used) = used.get_mut(index) {
                *used = true;
            }
            self.arguments[index].needs_integer |= spec.needs_integer();
            pieces.push(spec.json(index));
        }
        match used.iter().position(|used| !used) {
            Some(index) => Err(Error::new_spanned(
                &self.arguments[index].value,
                "the format never uses this argument",
            )),
            None => Ok(format!("\"pieces\":[{}]", pieces.join(","))),
        }
    }

    /// Returns the JSON for an event or a span.
    fn fields(&self) -> syn::Result<String> {
        let name = self.text.value();
        if name.contains(['{', '}']) {
            let message = "this is a name, not a format; list the values after it";
            return Err(Error::new(self.text.span(), message));
        }
        let mut fields = Vec::new();
        for Argument { name, value, .. } in &self.arguments {
            let variable = syn::parse2::<Ident>(quote!(#value)).ok();
            let Some(field) = name.clone().or(variable) else {
                return Err(Error::new_spanned(value, "name this value: `name = ...`"));
            };
            let field = quoted(&field.unraw().to_string());
            if fields.contains(&field) {
                return Err(Error::new_spanned(
                    value,
                    format!("{field} names two values"),
                ));
            }
            fields.push(field);
        }
        let (name, fields) = (quoted(&name), fields.join(","));
        Ok(format!("\"pieces\":[{name}],\"fields\":[{fields}]"))
    }
}

/// The index of the argument called `name`. If there is none, the variable of that name becomes one.
fn named(arguments: &mut Vec<Argument>, name: &str, format: &LitStr) -> syn::Result<usize> {
    let mut name: Ident = syn::parse_str(name)?;
    // Hygiene: resolve the name in the scope where the format string was written.
    name.set_span(format.span());
    let known = arguments
        .iter()
        .position(|argument| argument.name.as_ref() == Some(&name));
    Ok(known.unwrap_or_else(|| {
        arguments.push(Argument {
            value: syn::parse_quote!(#name),
            name: Some(name),
            needs_integer: false,
        });
        arguments.len() - 1
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mistakes_are_named() {
        for (call, complaint) in [
            (
                quote!(info, "{} {}", 1),
                "needs argument 2, but the call has 1",
            ),
            (quote!(info, "{}", 1, 2), "never uses this argument"),
            (
                quote!(info, "{a}", a = 1, a = 2),
                "never uses this argument",
            ),
            (quote!(info, "{:e}", 1), "unknown format `{:e}`"),
            (quote!(info, "{:.2}", 1), "unknown format `{:.2}`"),
            (quote!(info, "{:256}", 1), "a width of up to 255"),
            (quote!(info, "{a.b}"), "neither a name nor a position"),
            (quote!(info, "{"), "unmatched `{`"),
            (quote!(info, "} }"), "unmatched `}`"),
            (quote!(info, "{a}{b}{c}{d}{e}{f}{g}"), "at most 6 values"),
            (quote!(info, target: "x", "y"), "the only option is"),
            (quote!(span, "s", a, b, c, d, e, f), "at most 5 values"),
            (quote!(event, "e", a + 1), "name this value"),
            (quote!(event, "e", a, a = 1), "names two values"),
            (quote!(event, "e {a}"), "a name, not a format"),
        ] {
            let expansion = expand(quote!(rt, #call)).to_string();
            assert!(expansion.contains("compile_error"), "{call}");
            assert!(expansion.contains(complaint), "{call}: {expansion}");
        }
    }
}
