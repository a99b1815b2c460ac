//! Picks the rows of a hex dump, and the headers that announce one, out of one line of a log.
//!
//! Linux and DPDK print rows of bytes after an offset. rdma-core, UCX and older kernels print rows of big-endian
//! words, parted by spaces or colons. A line may have a log prefix, and holds several rows if a shell ate the breaks.

/// The bytes in a full row. Less hex than this within prose is a number, not data.
pub(super) const ROW: usize = 16;

pub(super) const HOST_ORDER: &str = "its words are in the byte order of the machine that printed them: print \
                                     bytes, with `hexdump -C`, `od -t x1` or gdb's `x/64xb`";

/// What a log says that the next dump holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Header {
    /// One CQE, or a ring of them.
    Cqes,
    Wqe,
    SendRing,
    ReceiveRing,
}

/// In lower case, from Linux, rdma-core and DPDK.
const HEADERS: [(&str, Header); 11] = [
    ("error cqe on", Header::Cqes),
    ("dump error cqe", Header::Cqes),
    ("dump_cqe", Header::Cqes),
    ("dump cqe", Header::Cqes),
    ("cqe_dump", Header::Cqes),
    ("got completion with error", Header::Cqes),
    ("error cq:", Header::Cqes),
    ("wqe dump", Header::Wqe),
    ("dump wqe", Header::Wqe),
    ("error sq:", Header::SendRing),
    ("error rq:", Header::ReceiveRing),
];

#[derive(Debug, Default)]
pub(super) struct Row {
    pub(super) offset: Option<u64>,
    pub(super) bytes: Vec<u8>,
    /// The characters in its first word. The rows of one dump agree in this.
    pub(super) width: usize,
    /// Why it cannot be read. It then has no bytes.
    pub(super) fault: Option<String>,
}

#[derive(Debug)]
pub(super) enum Piece {
    Header(Header),
    Row(Row),
    /// `*`, with which `hexdump`, `od` and `xxd` stand for repeats of the last row.
    Repeat,
    /// An offset with no bytes, with which `hexdump` and `od` close.
    End(u64),
}

/// The pieces of `line`, in order. `may_close` is whether the line before it belonged to a dump with offsets.
pub(super) fn pieces(line: &str, may_close: bool) -> Vec<Piece> {
    // A bracket parts a log prefix from data, so it stays as a word.
    let line = line.replace(['[', ']', '{', '}'], " ; ");
    let mut words: Vec<&str> = line
        .split(|c: char| c.is_whitespace() || ",=\"'`\\".contains(c))
        .filter(|word| !word.is_empty())
        .collect();
    split_off_prefix(&mut words);
    let offsets: Vec<(usize, u64)> = (0..words.len())
        .filter_map(|at| Some((at, row_offset(&words, at)?)))
        .collect();
    let Some(&(first, _)) = offsets.first() else {
        return without_offsets(&words, may_close);
    };
    let mut pieces = Vec::from_iter(header(&words[..first]));
    let ends = offsets.iter().skip(1).map(|it| it.0).chain([words.len()]);
    for (&(at, offset), end) in offsets.iter().zip(ends) {
        let (row, rest) = row_after(words[at], &words[at + 1..end]);
        let offset = Some(offset);
        pieces.push(Piece::Row(Row { offset, ..row }));
        pieces.extend(header(rest));
    }
    pieces
}

/// Parts a prefix from the first word of a row, where no space does: `<stderr>:0000`, or grep's `107-0000`.
fn split_off_prefix(words: &mut Vec<&str>) {
    let glued = |at: usize| {
        let word = words[at];
        let end = word.trim_end_matches(':').rfind([':', '-'])?;
        let (prefix, rest) = word.split_at(end + 1);
        let digits = rest.trim_end_matches(':');
        if hex(word).is_some() || rest != "*" && (digits.len() < 8 || hex(digits).is_none()) {
            return None;
        }
        // Before whole rows of words, the digits are part of the prefix, as in `job-12345678`.
        let data = Vec::from_iter(words[at + 1..].iter().map_while(|word| hex(word)));
        let is_row = data.first().is_some_and(|first| first.len() > 1)
            && data.concat().len().is_multiple_of(ROW);
        (!is_row).then_some((at, [prefix, rest]))
    };
    // A prefix is near the start of its line.
    if let Some((at, parts)) = (0..words.len().min(ROW)).rev().find_map(glued) {
        words.splice(at..=at, parts);
    }
}

/// The offset that `words[at]` gives, if it opens a row.
fn row_offset(words: &[&str], at: usize) -> Option<u64> {
    let (word, data) = (words[at], &words[at + 1..]);
    let first = hex(data.first()?)?;
    let has_bytes = |least| {
        let bytes = data.iter().take(ROW).map_while(|word| hex(word));
        bytes.map(|bytes| bytes.len()).sum::<usize>() >= least
    };
    let before = at.checked_sub(1).map(|at| words[at]);
    let digits = match (word.strip_suffix(':'), before) {
        // gdb puts a symbol between the address and the colon.
        (Some(symbol), Some(address)) if symbol.starts_with('<') && symbol.ends_with('>') => {
            address
        }
        (Some(digits), _) if digits.len() >= 4 || has_bytes(ROW / 2) => digits,
        (Some(_), _) => return None,
        // `hexdump`, `od` and Wireshark print no colon.
        (None, _) => {
            let opens_row = before.is_none_or(|word| hex(word).is_none())
                && (word.len() == 7 || first.len() == 1 && word.len() >= 4)
                && (has_bytes(ROW) || words.last()?.ends_with('|'));
            opens_row.then_some(word)?
        }
    };
    number(digits).filter(|offset| offset.is_multiple_of(8))
}

/// The value of an offset. `od` alone prints seven digits before bytes, and counts in octal.
fn number(word: &str) -> Option<u64> {
    let octal = (word.len() == 7).then(|| u64::from_str_radix(word, 8).ok());
    octal
        .flatten()
        .or_else(|| u64::from_str_radix(without_0x(word), 16).ok())
}

/// The row that follows the word `offset`, and the words left over, such as a column of text.
fn row_after<'a>(offset: &str, words: &'a [&'a str]) -> (Row, &'a [&'a str]) {
    let width = words[0].len();
    let (mut bytes, mut rest) = (Vec::new(), words);
    while let Some(more) = rest.first().and_then(|word| hex(word)) {
        if rest[0].len() != width && bytes.len().is_multiple_of(ROW) {
            break;
        }
        bytes.extend(more);
        rest = &rest[1..];
    }
    let is_gdb = words[0].starts_with("0x")
        && (offset.ends_with(">:") || offset.starts_with("0x") && offset.len() > 8);
    let is_od = offset.len() == 7 && !offset.ends_with(':');
    if (is_gdb || is_od) && without_0x(words[0]).len() > 2 {
        return (damaged(HOST_ORDER.into()), rest);
    }
    match rest.first() {
        Some(text) if text.starts_with('|') => {}
        // A column of text can start with what looks like hex.
        Some(_) if bytes.len() >= ROW => bytes.truncate(bytes.len() / ROW * ROW),
        Some(word) if word.len().abs_diff(width) <= 1 && !is_punctuation(word) => {
            return (damaged(not_hex(word)), rest);
        }
        _ => {}
    }
    (row(bytes, width), rest)
}

fn without_offsets(words: &[&str], may_close: bool) -> Vec<Piece> {
    let is_hex = |word: &&str| hex(word).is_some();
    let hex_words = words.iter().copied().filter(is_hex).count();
    match words.last() {
        Some(&"*") => return vec![Piece::Repeat],
        Some(last) if may_close && hex_words <= 1 && (4..=8).contains(&last.len()) => {
            if let Some(end) = number(last) {
                return vec![Piece::End(end)];
            }
        }
        _ => {}
    }
    let prose_words = words.iter().filter(|word| !is_punctuation(word)).count() - hex_words;
    // Prose is skipped, but a row with a slip in it must not be.
    if (hex_words >= 3 || prose_words <= 1)
        && let Some(at) = (0..words.len()).find(|&at| is_slip(words, at))
    {
        let slip = Piece::Row(damaged(not_hex(words[at])));
        return header(words).into_iter().chain([slip]).collect();
    }
    let (mut pieces, mut prose) = (Vec::new(), Vec::new());
    for run in words.chunk_by(|a, b| is_hex(a) == is_hex(b)) {
        let row = is_hex(&run[0]).then(|| data_in(run));
        match row.filter(|row| row.bytes.len() >= ROW || prose_words == 0) {
            Some(row) => {
                pieces.extend(header(&std::mem::take(&mut prose)));
                pieces.push(Piece::Row(row));
            }
            None => prose.extend(run),
        }
    }
    pieces.extend(header(&prose));
    pieces
}

/// The row in a run of hex words, without a time or a process number that stands next to it.
fn data_in(run: &[&str]) -> Row {
    let of = |words: &[&str]| {
        let bytes = words.iter().filter_map(|word| hex(word)).flatten();
        row(bytes.collect(), words[0].len())
    };
    let whole = of(run);
    let is_full = |row: &Row| row.bytes.len().is_multiple_of(ROW);
    if is_full(&whole) {
        return whole;
    }
    run.chunk_by(|a, b| (a.len(), a.contains(':')) == (b.len(), b.contains(':')))
        .map(of)
        .find(|row| is_full(row) && whole.bytes.len() - row.bytes.len() < ROW / 2)
        .unwrap_or(whole)
}

/// Whether `words[at]` would be a word of a row, but for one wrong, lost or doubled character.
fn is_slip(words: &[&str], at: usize) -> bool {
    let word = without_0x(words[at]);
    let wrong = word.chars().filter(|c| !c.is_ascii_hexdigit() && *c != ':');
    let len = word.chars().count();
    if hex(word).is_some()
        || word.ends_with(':')
        || !word.contains(|c: char| c.is_ascii_digit())
        || wrong.take(2).count() > 1
    {
        return false;
    }
    let alike = [at.wrapping_sub(1), at + 1]
        .iter()
        .filter_map(|&at| words.get(at))
        .filter(|other| hex(other).is_some() && without_0x(other).len().abs_diff(len) <= 1)
        .count();
    len >= 2 * ROW - 1 || alike == 2 || len >= 4 && (alike == 1 || words.len() == 1)
}

/// The last header among `words`.
fn header(words: &[&str]) -> Option<Piece> {
    let text = words.join(" ").to_lowercase();
    // A user's own label stands alone. Within a line these words mean anything.
    match &*text {
        "cqe:" => return Some(Piece::Header(Header::Cqes)),
        "wqe:" => return Some(Piece::Header(Header::Wqe)),
        _ => {}
    }
    let found = HEADERS
        .iter()
        .filter_map(|&(phrase, header)| Some((text.rfind(phrase)?, header)));
    Some(Piece::Header(found.max_by_key(|it| it.0)?.1))
}

fn row(bytes: Vec<u8>, width: usize) -> Row {
    Row {
        bytes,
        width,
        ..Row::default()
    }
}

fn damaged(cause: String) -> Row {
    Row {
        fault: Some(cause),
        ..Row::default()
    }
}

fn not_hex(word: &str) -> String {
    let shown: String = word.chars().take(140).collect();
    if without_0x(word).chars().all(|c| c.is_ascii_hexdigit()) {
        format!("{shown:?} has an odd number of hex digits")
    } else {
        format!("{shown:?} is not hex")
    }
}

fn is_punctuation(word: &str) -> bool {
    !word.contains(char::is_alphanumeric)
}

fn without_0x(word: &str) -> &str {
    word.strip_prefix("0x")
        .or_else(|| word.strip_prefix("0X"))
        .unwrap_or(word)
}

/// The bytes that `word` spells, in groups that colons may part.
fn hex(word: &str) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    for group in without_0x(word).split(':') {
        let (pairs @ [_, ..], []) = group.as_bytes().as_chunks::<2>() else {
            return None;
        };
        for pair in pairs {
            let [high, low] = pair.map(|digit| char::from(digit).to_digit(16));
            bytes.push((high? << 4 | low?) as u8);
        }
    }
    Some(bytes)
}
