//! Finds the bounds of each hex dump in a log.
//!
//! Offsets give the bounds where rows have them. Other rows belong together if they are alike and adjacent, or if
//! only their sum makes a whole entry.

use dpa_abi::cqe::Cqe;
use dpa_abi::wqe::BLOCK_BYTES;

use super::line::{self, Header, Piece, ROW, Row};
use super::{cqe, wqe};

/// How many lines may lie between a header and its dump. Other processes write to the same log.
const HEADER_REACH: usize = 4;
/// What all the `*` of a log may stand for: two rings of 65,536 entries.
const MAX_REPEATED: usize = 8 << 20;

#[derive(Debug, Default)]
pub(super) struct Dump {
    pub(super) bytes: Vec<u8>,
    pub(super) header: Option<Header>,
    /// Its first line, counted from 1.
    pub(super) line: usize,
    /// The offset printed before its first row.
    pub(super) origin: Option<u64>,
    /// Why it stops early. The bytes up to there are good.
    pub(super) fault: Option<String>,
    last_line: usize,
    /// The word width and the length of its rows.
    shape: (usize, usize),
}

impl Dump {
    /// The offset that its next row must have.
    fn due(&self) -> Option<u64> {
        Some(self.origin?.wrapping_add(self.bytes.len() as u64))
    }
}

/// Every dump in `text`, in order.
pub(super) fn find(text: &str) -> Vec<Dump> {
    let mut finder = Finder::default();
    let lines = Vec::from_iter(text.lines().flat_map(|line| line.split('\r')));
    for at in 0..lines.len() {
        let (number, line) = (at + 1, without_label(&lines, at));
        if line.trim().is_empty() {
            finder.skip_blank(number);
            continue;
        }
        finder.line = number;
        let may_close = finder.adjacent().is_some_and(|dump| dump.origin.is_some());
        for piece in line::pieces(line, may_close) {
            finder.take(piece);
        }
    }
    finder.fail_repeat();
    join_parts(finder.dumps)
}

/// `lines[at]` without a label such as the `40:` of a job's rank. Unlike an offset, it repeats on the next line.
fn without_label<'a>(lines: &[&'a str], at: usize) -> &'a str {
    let label = |at: usize| {
        let (label, rest) = lines.get(at)?.trim_start().split_once(": ")?;
        label
            .chars()
            .all(|c| c.is_ascii_hexdigit())
            .then_some((label, rest))
    };
    let neighbours = [at.wrapping_sub(1), at + 1].map(|at| Some(label(at)?.0));
    match label(at) {
        Some((label, rest)) if label.len() <= 4 && neighbours.contains(&Some(label)) => rest,
        _ => lines[at],
    }
}

#[derive(Default)]
struct Finder {
    dumps: Vec<Dump>,
    line: usize,
    /// The header that no dump has taken yet, and its line.
    header: Option<(Header, usize)>,
    /// Whether a `*` waits for the offset that ends it.
    is_repeating: bool,
    repeated: usize,
}

impl Finder {
    /// A blank line ends nothing that has offsets, since some pastes double every line break.
    fn skip_blank(&mut self, line: usize) {
        self.line = line;
        if let Some(dump) = self.adjacent().filter(|dump| dump.origin.is_some()) {
            dump.last_line = line;
        }
    }

    /// The last dump, if no line lies between it and this one.
    fn adjacent(&mut self) -> Option<&mut Dump> {
        let line = self.line;
        self.dumps
            .last_mut()
            .filter(|dump| dump.last_line + 1 >= line)
    }

    fn take(&mut self, piece: Piece) {
        let line = self.line;
        match piece {
            Piece::Header(header) => self.header = Some((header, line)),
            Piece::Row(row) => self.row(row),
            Piece::End(offset) => self.repeat_to(offset),
            Piece::Repeat => {
                if let Some(dump) = self.adjacent().filter(|dump| dump.origin.is_some()) {
                    dump.last_line = line;
                    self.is_repeating = true;
                }
            }
        }
    }

    fn row(&mut self, row: Row) {
        let line = self.line;
        let announced = self.header.take().filter(|it| line - it.1 <= HEADER_REACH);
        let mut header = announced.map(|it| it.0);
        // Linux repeats `cqe_dump:` before each row, which starts nothing new.
        let last_header = self.dumps.last().and_then(|dump| dump.header);
        let may_continue = announced.is_none_or(|it| it.1 == line && header == last_header);
        match row.offset {
            Some(offset) if may_continue => self.repeat_to(offset),
            _ => self.fail_repeat(),
        }
        let shape = (row.width, row.bytes.len());
        if let Some(dump) = self.dumps.last_mut().filter(|_| may_continue) {
            let is_adjacent = dump.last_line + 1 >= line;
            let continues = match (dump.due(), row.offset) {
                (Some(_), Some(offset)) if dump.fault.is_some() => {
                    is_adjacent && dump.bytes.is_empty() && Some(offset) > dump.origin
                }
                (Some(due), Some(offset)) => {
                    if is_adjacent && offset > due {
                        let cause = format!("has offset {offset:#x} where {due:#x} was due");
                        dump.fault = Some(format!("line {line} {cause}: rows are missing"));
                    }
                    due == offset
                }
                (None, None) if row.fault.is_some() => is_adjacent && !is_whole(&dump.bytes),
                (None, None) if starts_next_wqe(&dump.bytes, &row.bytes) => false,
                (None, None) => is_adjacent && (dump.fault.is_some() || dump.shape == shape),
                _ => false,
            };
            if continues {
                dump.last_line = line;
                if dump.fault.is_none() {
                    dump.bytes.extend(row.bytes);
                    dump.fault = row.fault;
                }
                return;
            }
            // The offsets of a ring say where its entries start, so it can be read on after a fault.
            if is_adjacent && dump.fault.is_some() && row.offset > dump.due() {
                header = header.or(dump.header.filter(|header| *header != Header::Wqe));
            }
        }
        self.dumps.push(Dump {
            bytes: row.bytes,
            header,
            line,
            origin: row.offset,
            fault: row.fault,
            last_line: line,
            shape,
        });
    }

    /// After a `*`, repeats the last row up to `offset`.
    fn repeat_to(&mut self, offset: u64) {
        let Some(dump) = self.dumps.last_mut().filter(|_| self.is_repeating) else {
            return;
        };
        let missing = dump.due().and_then(|due| offset.checked_sub(due));
        match (missing, dump.bytes.last_chunk::<ROW>()) {
            (Some(missing), _) if missing > (MAX_REPEATED - self.repeated) as u64 => {
                dump.fault = Some(format!("its `*` stands for {missing} bytes, too many"));
            }
            (Some(missing), Some(&row)) if dump.fault.is_none() => {
                dump.bytes.extend(row.iter().cycle().take(missing as usize));
                self.repeated += missing as usize;
            }
            _ => return self.fail_repeat(),
        }
        self.is_repeating = false;
    }

    fn fail_repeat(&mut self) {
        if std::mem::take(&mut self.is_repeating)
            && let Some(dump) = self.dumps.last_mut()
        {
            let cause = "no offset follows its `*`, so its length is unknown";
            dump.fault.get_or_insert_with(|| cause.into());
        }
    }
}

/// Whether `row` starts a WQE of its own, after an error CQE or after a WQE without padding.
fn starts_next_wqe(before: &[u8], row: &[u8]) -> bool {
    let has_ended = match before.as_chunks() {
        ([.., last], []) => cqe::is_known_error(&Cqe(*last)),
        _ => wqe::claimed_len(before) == Some(before.len()),
    };
    has_ended && wqe::claimed_len(row).is_some()
}

/// Whether an entry ends where `bytes` do.
fn is_whole(bytes: &[u8]) -> bool {
    match wqe::claimed_len(bytes) {
        Some(claimed) if claimed >= bytes.len() => claimed == bytes.len(),
        _ => bytes.len().is_multiple_of(BLOCK_BYTES),
    }
}

/// Joins the parts of each dump without offsets that other lines have cut up, or whose rows differ in length.
fn join_parts(mut dumps: Vec<Dump>) -> Vec<Dump> {
    let mut at = 0;
    while at < dumps.len() {
        for part in missing_parts(&dumps[at..]).unwrap_or_default() {
            let bytes = std::mem::take(&mut dumps[at + part].bytes);
            dumps[at].bytes.extend(bytes);
        }
        at += 1;
    }
    dumps.retain(|dump| !dump.bytes.is_empty() || dump.fault.is_some());
    dumps
}

/// The indices of the dumps that make `dumps[0]` whole, if it is not.
fn missing_parts(dumps: &[Dump]) -> Option<Vec<usize>> {
    let first = &dumps[0];
    let is_part =
        |dump: &Dump| dump.origin.is_none() && dump.fault.is_none() && !is_whole(&dump.bytes);
    if !is_part(first) {
        return None;
    }
    // The longest WQE has 63 rows.
    let later = (1..dumps.len().min(64)).take_while(|&at| {
        let dump = &dumps[at];
        let repeats_header = dump.header == first.header && dump.line == first.line;
        is_part(dump) && (dump.header.is_none() || repeats_header)
    });
    let up_to_whole = |parts: &mut dyn Iterator<Item = usize>| {
        let (mut bytes, mut taken) = (first.bytes.clone(), Vec::new());
        for at in parts {
            bytes.extend(&dumps[at].bytes);
            taken.push(at);
            if is_whole(&bytes) {
                return Some(taken);
            }
        }
        None
    };
    let mut alike = later.clone().filter(|&at| dumps[at].shape == first.shape);
    let mut adjacent = later.take_while(|&at| dumps[at].line <= dumps[at - 1].last_line + 1);
    up_to_whole(&mut alike).or_else(|| up_to_whole(&mut adjacent))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Bytes 0 to 31, two rows of them, as various programs print them.
    const FORMS: &[&str] = &[
        "000102030405060708090a0b0c0d0e0f101112131415161718191A1B1C1D1E1F",
        "0x00010203, 0x04050607, 0x08090a0b, 0x0c0d0e0f,\r\n0x10111213, 0x14151617, 0x18191a1b, 0x1c1d1e1f",
        "[  71.5] mlx5_core 0000:08:00.0 eth2: Error cqe on cqn 0x40e, ci 0x0, qn 0x10, opcode 0xd, syndrome 0x2\n\
         [  71.6] 00000000: 00 01 02 03 04 05 06 07 08 09 0a 0b 0c 0d 0e 0f\n\
         [  71.7] 00000010: 10 11 12 13 14 15 16 17 18 19 1a 1b 1c 1d 1e 1f\n\
         [  71.8] mlx5_core 0000:08:00.0 eth2: ERR CQE on SQ: 0x10",
        "[ 1.6] 00000000: 00 01 02 03 04 05 06 07 08 09 0a 0b 0c 0d 0e 0f \
         [ 1.7] 00000010: 10 11 12 13 14 15 16 17 18 19 1a 1b 1c 1d 1e 1f",
        "Dec 10 09:03:26 db01 kernel: mlx5_0:dump_cqe:262:(pid 0): dump error cqe\n\
         Dec 10 09:03:26 db01 kernel: 00010203 04050607 08090a0b 0c0d0e0f\n\
         Dec 10 09:03:26 db01 kernel: 10111213 14151617 18191a1b 1c1d1e1f",
        "mlx5: node7: got completion with error:\n00010203 04050607 08090a0b 0c0d0e0f\n\
         10111213 14151617 18191a1b 1c1d1e1f\n",
        "MLX5 Error CQ: at [0x7f3a4c000000], len=32\n\
         00000000: 00 01 02 03 04 05 06 07 08 09 0A 0B 0C 0D 0E 0F | ab cd...........\n\
         00000010: 10 11 12 13 14 15 16 17 18 19 1A 1B 1C 1D 1E 1F | ................",
        "[1500000000.1] [n1:77:0] ib_mlx5_log.c:140 UCX  ERROR 00010203:04050607:08090a0b:0c0d0e0f\n\
         10111213:14151617:18191a1b:1c1d1e1f",
        "ffff8800: 0001 0203 0405 0607 0809 0a0b 0c0d 0e0f  ................\n\
         ffff8810: 1011 1213 1415 1617 1819 1a1b 1c1d 1e1f  ................",
        "00000000  00 01 02 03 04 05 06 07  08 09 0a 0b 0c 0d 0e 0f  |................|\n\
         00000010  10 11 12 13 14 15 16 17  18 19 1a 1b 1c 1d 1e 1f  |................|\n00000020",
        "0000000 00 01 02 03 04 05 06 07 08 09 0a 0b 0c 0d 0e 0f\n\
         0000020 10 11 12 13 14 15 16 17 18 19 1a 1b 1c 1d 1e 1f\n0000040",
        "> 0000   00 01 02 03 04 05 06 07 08 09 0a 0b 0c 0d 0e 0f   ab cd...........\n\
         > 0010   10 11 12 13 14 15 16 17 18 19 1a 1b 1c 1d 1e 1f   ................",
        "0x4010 <cq>:\t0x00 0x01 0x02 0x03 0x04 0x05 0x06 0x07\n0x4018 <cq+8>:\t0x08 0x09 0x0a 0x0b 0x0c 0x0d 0x0e 0x0f\n\
         0x4020 <cq+16>:\t0x10 0x11 0x12 0x13 0x14 0x15 0x16 0x17\n0x4028 <cq+24>:\t0x18 0x19 0x1a 0x1b 0x1c 0x1d 0x1e 0x1f",
        "bytes = [00, 01, 02, 03, 04, 05, 06, 07, 08, 09, 0a, 0b, 0c, 0d, 0e, 0f,\n\
         10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 1a, 1b, 1c, 1d, 1e, 1f]",
    ];

    #[test]
    fn every_form_gives_the_same_bytes() {
        for form in FORMS {
            let dumps = find(form);
            assert_eq!(dumps.len(), 1, "{form}");
            assert_eq!(dumps[0].fault, None, "{form}");
            assert_eq!(dumps[0].bytes, Vec::from_iter(0..32), "{form}");
        }
    }

    #[test]
    fn mutated_dumps_never_panic_or_make_up_data() {
        let alphabet: Vec<char> = "0123456789abcdefx:|[], \n\u{1b}é".chars().collect();
        for seed in 0..3000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut text: Vec<char> = FORMS[random.usize(..FORMS.len())].chars().collect();
            for _ in 0..random.usize(1..6) {
                let at = random.usize(..text.len());
                let replaced = at..at + random.usize(..2);
                text.splice(
                    replaced,
                    random
                        .bool()
                        .then(|| alphabet[random.usize(..alphabet.len())]),
                );
            }
            let dumps = find(&String::from_iter(&text));
            let found: usize = dumps.iter().map(|dump| dump.bytes.len()).sum();
            assert!(found <= text.len() / 2, "seed {seed}");
        }
    }
}
