//! Finds the bytes in a hex dump that was pasted from a log.
//!
//! Linux and DPDK print rows of bytes after an offset. rdma-core, UCX and older kernels print rows of big-endian
//! words, parted by spaces or colons. Any of them may come with log prefixes and lines of prose, or with its line
//! breaks lost to the shell.

use anyhow::{Result, bail, ensure};

/// The bytes in a full row. Whatever follows one, such as a column of text, is not data.
const ROW: usize = 16;

/// One dump. A log may hold several: Linux prints a failed WQE after its CQE.
#[derive(Debug, Default)]
pub(super) struct Dump {
    pub(super) bytes: Vec<u8>,
    /// Whether Linux announced it as a WQE.
    pub(super) is_wqe: bool,
    /// The offset printed before its first row.
    origin: Option<u64>,
}

/// Every dump in `text`; at least one.
pub(super) fn parse(text: &str) -> Result<Vec<Dump>> {
    let mut parser = Parser::default();
    for line in text.lines() {
        parser.line(line)?;
    }
    parser.start_another();
    ensure!(
        !parser.done.is_empty(),
        "found no hex bytes: give the dump as arguments or on standard input"
    );
    Ok(parser.done)
}

#[derive(Default)]
struct Parser {
    done: Vec<Dump>,
    current: Dump,
}

impl Parser {
    fn start_another(&mut self) {
        let dump = std::mem::take(&mut self.current);
        self.done.extend((!dump.bytes.is_empty()).then_some(dump));
    }

    fn line(&mut self, line: &str) -> Result<()> {
        if line.contains("WQE DUMP") {
            self.start_another();
            self.current.is_wqe = true;
        }
        let words: Vec<&str> = line
            .split([' ', '\t', ',', '\u{a0}'])
            .filter(|word| !word.is_empty())
            .collect();
        let rows: Vec<(usize, u64)> = (0..words.len())
            .filter_map(|at| Some((at, row_offset(&words, at)?)))
            .collect();
        if rows.is_empty() {
            return self.row_without_offset(&words);
        }
        let ends = rows.iter().skip(1).map(|row| row.0).chain([words.len()]);
        rows.iter()
            .zip(ends)
            .try_for_each(|(&(at, offset), end)| self.row(offset, &words[at + 1..end]))
    }

    fn row(&mut self, offset: u64, words: &[&str]) -> Result<()> {
        if self
            .current
            .origin
            .map_or(!self.current.bytes.is_empty(), |origin| origin == offset)
        {
            self.start_another();
        }
        let start = self.current.bytes.len();
        let due = self
            .current
            .origin
            .get_or_insert(offset)
            .wrapping_add(start as u64);
        ensure!(
            offset == due,
            "a row starts at offset {offset:#x} where {due:#x} was due: part of the dump is missing"
        );
        for word in words.iter().take_while(|word| !word.starts_with('|')) {
            match hex(word) {
                Some(bytes) => self.current.bytes.extend(bytes),
                None if (self.current.bytes.len() - start).is_multiple_of(ROW) => break,
                None => return not_hex(word),
            }
        }
        Ok(())
    }

    fn row_without_offset(&mut self, words: &[&str]) -> Result<()> {
        let (prefix, data) = words.split_at(
            words
                .iter()
                .rposition(|word| hex(word).is_none())
                .map_or(0, |at| at + 1),
        );
        let bytes: Vec<u8> = data.iter().filter_map(|word| hex(word)).flatten().collect();
        let Some(last) = prefix.last() else {
            // `hexdump` closes with the offset of the end.
            let closing = self.current.origin.is_some()
                && bytes == (self.current.bytes.len() as u32).to_be_bytes();
            self.current
                .bytes
                .extend(if closing { Vec::new() } else { bytes });
            return Ok(());
        };
        let ends_log_prefix = last.ends_with([':', ']', '>'])
            || (last.len() > 2 && last.chars().all(char::is_uppercase));
        if ends_log_prefix && bytes.len() >= ROW {
            self.current.bytes.extend(bytes);
            return Ok(());
        }
        // Prose is skipped, but a row with a slip in it must not be.
        let digits =
            |word: &&&str| 4 * word.bytes().filter(u8::is_ascii_hexdigit).count() > 3 * word.len();
        let hex_like = words
            .iter()
            .filter(digits)
            .filter(|word| !word.contains(['.', '=', '[', '-']))
            .count();
        if 2 * hex_like > words.len() {
            not_hex(last)
        } else {
            Ok(())
        }
    }
}

fn not_hex(word: &str) -> Result<()> {
    let shown: String = word.chars().take(140).collect();
    if without_0x(word)
        .bytes()
        .all(|byte| byte.is_ascii_hexdigit())
    {
        bail!("{shown:?} has an odd number of hex digits");
    }
    bail!("{shown:?} is not hex")
}

/// The offset that `words[at]` gives, if it opens a row.
fn row_offset(words: &[&str], at: usize) -> Option<u64> {
    let next = hex(words.get(at + 1)?)?;
    let digits = match words[at].strip_suffix(':') {
        Some(digits) => without_0x(digits),
        // `hexdump -C` prints no colon.
        None if at == 0
            && words[0].len() == 8
            && next.len() == 1
            && words.last()?.ends_with('|') =>
        {
            words[0]
        }
        None => return None,
    };
    u64::from_str_radix(digits, 16)
        .ok()
        .filter(|offset| digits.len() >= 2 && offset.is_multiple_of(8))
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
    ];

    #[test]
    fn every_form_gives_the_same_bytes() {
        for form in FORMS {
            let dumps = parse(form).unwrap_or_else(|error| panic!("{error} in {form}"));
            assert_eq!(dumps.len(), 1, "{form}");
            assert_eq!(dumps[0].bytes, Vec::from_iter(0..32), "{form}");
        }
    }

    #[test]
    fn a_kernel_report_parts_into_its_cqe_and_its_wqe() {
        let text = "00000000: 01 02\nWQE DUMP: WQ size 1024 WQ cur size 0, WQE index 0x0, len: 64\n00000000: 03 04";
        let dumps = parse(text).unwrap();
        let found: Vec<_> = dumps
            .iter()
            .map(|dump| (dump.is_wqe, &dump.bytes[..]))
            .collect();
        assert_eq!(found, [(false, &[1, 2][..]), (true, &[3, 4])]);
    }

    #[test]
    fn slips_are_named_and_not_skipped() {
        for (text, cause) in [
            ("", "no hex"),
            ("nothing to see", "no hex"),
            ("0001020", "odd number"),
            (
                "00010203 0405060g 08090a0b 0c0d0e0f",
                "\"0405060g\" is not hex",
            ),
            ("00000000: 00 01 zz 03", "\"zz\" is not hex"),
            (
                "00000000: 00010203 04050607 08090a0b 0c0d0e0f\n00000020: 00",
                "0x20 where 0x10 was due",
            ),
        ] {
            let error = parse(text).unwrap_err().to_string();
            assert!(error.contains(cause), "{error:?} should say {cause:?}");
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
            if let Ok(dumps) = parse(&String::from_iter(&text)) {
                assert!(
                    dumps.iter().map(|dump| dump.bytes.len()).sum::<usize>() <= text.len() / 2,
                    "seed {seed}"
                );
            }
        }
    }
}
