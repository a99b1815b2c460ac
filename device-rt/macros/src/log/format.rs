//! Format strings. The image holds them already parsed, so the host needs no parser of its own.

use std::fmt::Write;

const MAX_WIDTH: usize = 255;

#[derive(Debug, PartialEq)]
pub(super) enum Piece {
    Text(String),
    Placeholder(Reference, Spec),
}

/// Which argument a placeholder shows.
#[derive(Debug, PartialEq)]
pub(super) enum Reference {
    Position(usize),
    Name(String),
}

/// What follows the colon in a placeholder.
#[derive(Debug, Default, PartialEq)]
pub(super) struct Spec {
    fill: Option<char>,
    align: Option<char>,
    plus: bool,
    alternate: bool,
    zero: bool,
    width: usize,
    style: Option<char>,
}

pub(super) fn parse(mut format: &str) -> Result<Vec<Piece>, String> {
    let (mut pieces, mut text, mut positions) = (Vec::new(), String::new(), 0..);
    while let Some(at) = format.find(['{', '}']) {
        let (brace, rest) = format[at..].split_at(1);
        text += &format[..at];
        if let Some(rest) = rest.strip_prefix(brace) {
            text += brace;
            format = rest;
            continue;
        }
        let Some((hole, rest)) = rest.split_once('}').filter(|_| brace == "{") else {
            return Err(format!(
                "unmatched `{brace}`; write `{brace}{brace}` to show one"
            ));
        };
        let (argument, spec) = hole.split_once(':').unwrap_or((hole, ""));
        let reference = match argument.parse() {
            _ if argument.is_empty() => Reference::Position(positions.next().unwrap_or_default()),
            Ok(position) => Reference::Position(position),
            Err(_) if syn::parse_str::<syn::Ident>(argument).is_ok() => {
                Reference::Name(argument.trim().into())
            }
            Err(_) => return Err(format!("`{argument}` is neither a name nor a position")),
        };
        let spec = Spec::parse(spec).ok_or_else(|| {
            format!(
                "unknown format `{{{hole}}}`; after the colon comes \
                 `[[fill]align][+][#][0][width][?|x|X|o|b]`, with a width of up to {MAX_WIDTH}"
            )
        })?;
        pieces.extend((!text.is_empty()).then(|| Piece::Text(std::mem::take(&mut text))));
        pieces.push(Piece::Placeholder(reference, spec));
        format = rest;
    }
    text += format;
    pieces.extend((!text.is_empty()).then_some(Piece::Text(text)));
    Ok(pieces)
}

impl Spec {
    fn parse(spec: &str) -> Option<Self> {
        let is_align = |letter: &char| "<^>".contains(*letter);
        let mut letters = spec.chars().peekable();
        let has_fill = spec.chars().nth(1).as_ref().is_some_and(is_align);
        let mut spec = Self {
            fill: letters.next_if(|_| has_fill),
            align: letters.next_if(is_align),
            plus: letters.next_if_eq(&'+').is_some(),
            alternate: letters.next_if_eq(&'#').is_some(),
            zero: letters.next_if_eq(&'0').is_some(),
            ..Self::default()
        };
        while let Some(digit) = letters.next_if(char::is_ascii_digit) {
            spec.width = (spec.width * 10 + digit.to_digit(10)? as usize).min(MAX_WIDTH + 1);
        }
        spec.style = letters.next_if(|letter| "?xXob".contains(*letter));
        (letters.next().is_none() && spec.width <= MAX_WIDTH).then_some(spec)
    }

    pub(super) fn needs_integer(&self) -> bool {
        self.style.is_some_and(|style| style != '?')
    }

    /// The JSON for a placeholder that shows the record's value number `value`. Fields that have
    /// their default are left out.
    pub(super) fn json(&self, value: usize) -> String {
        let mut json = format!("{{\"value\":{value}");
        for (name, letter) in [
            ("fill", self.fill),
            ("align", self.align),
            ("style", self.style),
        ] {
            if let Some(letter) = letter {
                let _ = write!(json, ",\"{name}\":{}", quoted(&letter.to_string()));
            }
        }
        for (name, set) in [
            ("plus", self.plus),
            ("alternate", self.alternate),
            ("zero", self.zero),
        ] {
            if set {
                let _ = write!(json, ",\"{name}\":true");
            }
        }
        if self.width != 0 {
            let _ = write!(json, ",\"width\":{}", self.width);
        }
        json + "}"
    }
}

/// Quotes `text` as a JSON string. A JSON library would lengthen every first build for the device.
pub(super) fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|letter| match letter {
        '"' | '\\' | ..' ' => format!("\\u{:04x}", u32::from(letter)),
        _ => letter.to_string(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
