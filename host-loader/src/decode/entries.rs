//! Decides what each dump of a log holds, splits rings into entries, and puts the first error first.

use std::collections::HashSet;

use anyhow::{Result, bail};
use dpa_abi::cqe::{Cqe, Opcode, Syndrome};
use dpa_abi::wqe::{BLOCK_BYTES, SEGMENT_BYTES};

use super::dump::Dump;
use super::fields::Fields;
use super::line::{HOST_ORDER, Header, ROW};
use super::{Kind, cqe, wqe};
use crate::text::count;

/// A smaller number before a row counts from the start of the dump. A larger one is an address.
const MAX_OFFSET: u64 = 1 << 23;

pub(super) struct Entry {
    /// The first line of its dump.
    pub(super) line: usize,
    /// Its place in its dump, if that holds several.
    pub(super) slot: Option<usize>,
    pub(super) fields: Fields,
}

#[derive(Default)]
pub(super) struct Found {
    /// At least one.
    pub(super) entries: Vec<Entry>,
    /// The hex that is not explained, and why.
    pub(super) skipped: Vec<String>,
}

/// Explains the entries of one `kind`, and fails if there is none.
pub(super) fn explain(dumps: &[Dump], kind: Kind, queue: Option<wqe::Queue>) -> Result<Found> {
    // Less than a row beside a dump is a stray number.
    let is_stray = |dump: &Dump| dump.bytes.len() < ROW && dump.fault.is_none();
    let has_dumps = !dumps.iter().all(is_stray);
    let dumps = Vec::from_iter(dumps.iter().filter(|dump| !(has_dumps && is_stray(dump))));
    let select = |kind: Kind| {
        let (mut blocks, mut skipped) = (Vec::new(), Vec::new());
        for &dump in &dumps {
            match Blocks::of(dump, kind, dumps.len() == 1, &mut skipped) {
                Ok(found) => blocks.push(found),
                Err(cause) => skipped.push(format!("line {}: {cause}", dump.line)),
            }
        }
        (blocks, skipped)
    };
    let (blocks, skipped) = select(kind);
    let mut found = Found {
        entries: Vec::new(),
        skipped,
    };
    match kind {
        Kind::Cqe => found.add_cqes(&blocks),
        Kind::Wqe => found.add_wqes(&blocks, queue, &select(Kind::Cqe).0),
    }
    match (&found.entries[..], &found.skipped[..]) {
        ([], []) => bail!("found no hex bytes: give the dump as arguments or on standard input"),
        ([], [cause]) => bail!("{cause}"),
        ([], causes) => {
            let more = if causes.len() > 4 { "; ..." } else { "" };
            let first = causes[..causes.len().min(4)].join("; ");
            bail!("found no {kind}: {first}{more}")
        }
        _ => Ok(found),
    }
}

impl Found {
    fn add_cqes(&mut self, dumps: &[Blocks<'_>]) {
        let mut cqes = Vec::new();
        for blocks in dumps {
            if blocks.cqes.is_empty() {
                let line = blocks.dump.line;
                self.skipped
                    .push(format!("line {line}: no slot of this ring is in use"));
            }
            cqes.extend(blocks.cqes.iter().map(|slot| (blocks, slot)));
        }
        if let Some(first) = first_error(cqes.iter().map(|it| &it.1.cqe)) {
            cqes[..=first].rotate_right(1);
        }
        let mut seen_lines = HashSet::new();
        for (blocks, slot) in cqes {
            let mut fields = cqe::explain(&slot.cqe);
            let is_first_of_line = seen_lines.insert(blocks.dump.line);
            if slot.blocks == 2 && is_first_of_line {
                let note = "read as 128-byte CQEs, whose fields are in their second half";
                fields.notes.push(note.into());
            }
            let is_ring = blocks.first > 0 || blocks.dump.bytes.len() > slot.blocks * BLOCK_BYTES;
            self.entries.push(Entry {
                line: blocks.dump.line,
                slot: is_ring.then_some(blocks.first / slot.blocks + slot.index),
                fields,
            });
        }
    }

    /// The WQE that the first error among `completions` names comes first.
    fn add_wqes(
        &mut self,
        dumps: &[Blocks<'_>],
        queue: Option<wqe::Queue>,
        completions: &[Blocks<'_>],
    ) {
        let cqes = Vec::from_iter(completions.iter().flat_map(|it| &it.cqes).map(|it| it.cqe));
        let names_wqe = |cqe: &&Cqe| cqe.opcode() == Opcode::SEND_ERROR && cqe.queue().0 != 0;
        let error = first_error(cqes.iter())
            .map(|at| &cqes[at])
            .filter(names_wqe);
        let mut failed = None;
        for blocks in dumps {
            let line = blocks.dump.line;
            let ring = wqe::split(blocks.bytes, blocks.dump.header == Some(Header::Wqe), error);
            if ring.unclaimed > 0 {
                let blocks = count(ring.unclaimed as u64, "block");
                self.skipped
                    .push(format!("line {line}: {blocks} that no WQE claims"));
            } else if ring.wqes.is_empty() {
                self.skipped
                    .push(format!("line {line}: no slot of this ring is in use"));
            }
            let is_ring = ring.wqes.len() > 1 || blocks.dump.header == Some(Header::SendRing);
            for (block, bytes) in ring.wqes {
                if error.is_some_and(|cqe| wqe::is_completed_by(&bytes, cqe)) {
                    failed.get_or_insert(self.entries.len());
                }
                self.entries.push(Entry {
                    line,
                    slot: (is_ring || block > 0).then_some(blocks.first + block),
                    fields: wqe::explain(&bytes, queue),
                });
            }
        }
        if let Some(failed) = failed {
            self.entries[..=failed].rotate_right(1);
        } else if let (Some(error), [first, ..]) = (error, &mut self.entries[..]) {
            let (index, queue) = (error.wqe_counter(), error.queue());
            let note =
                format!("the first error is of WQE {index} of queue {queue}, which is in no dump");
            first.fields.notes.push(note);
        }
    }
}

/// The index of the first error. A flush only follows from another error, so any other comes before it.
fn first_error<'a>(cqes: impl Iterator<Item = &'a Cqe>) -> Option<usize> {
    let errors = cqes.enumerate().filter(|it| cqe::is_error(it.1));
    let is_flush = |cqe: &Cqe| {
        cqe.error()
            .is_some_and(|it| it.syndrome == Syndrome::FLUSHED)
    };
    errors
        .min_by_key(|&(_, cqe)| (cqe.format() != 0, is_flush(cqe), !cqe::is_plausible(cqe)))
        .map(|it| it.0)
}

/// The part of a dump that holds whole entries.
struct Blocks<'a> {
    dump: &'a Dump,
    bytes: &'a [u8],
    /// How many 64-byte blocks of its ring lie before `bytes`.
    first: usize,
    /// `bytes` as CQEs, whether or not they are such.
    cqes: Vec<cqe::Slot>,
}

impl<'a> Blocks<'a> {
    /// Fails with the reason why `dump` holds no entry of this `kind`. A dump that `is_alone` is taken for what
    /// the user says, unless it is clearly something else.
    fn of(
        dump: &'a Dump,
        kind: Kind,
        is_alone: bool,
        skipped: &mut Vec<String>,
    ) -> Result<Self, String> {
        let announced = match dump.header {
            Some(Header::Cqes) => Some(Kind::Cqe),
            Some(Header::Wqe | Header::SendRing) => Some(Kind::Wqe),
            Some(Header::ReceiveRing) => {
                return Err("this is a receive ring, whose WQEs only point at buffers".into());
            }
            None => None,
        };
        let other_kind = |other: Kind, verb: &str| {
            let command = other.to_string().to_lowercase();
            format!("this {verb} a {other}, not a {kind}: `decode {command}` explains it")
        };
        if let Some(other) = announced.filter(|&it| it != kind) {
            return Err(other_kind(other, "is"));
        }
        let (blocks, loss) = Self::whole(dump);
        let apparent = announced.or_else(|| apparent_kind(&blocks));
        if let Some(other) = apparent.filter(|&it| it != kind) {
            return Err(other_kind(other, "looks like"));
        }
        let len = blocks.bytes.len();
        let has = count(len as u64, "byte");
        match (kind, loss) {
            (_, Some(loss)) if len == 0 || apparent.is_none() => return Err(loss),
            (Kind::Cqe, _) if !len.is_multiple_of(BLOCK_BYTES) => {
                return Err(format!("a CQE is 64 bytes, and the dump has {has}"));
            }
            (Kind::Wqe, _) if !len.is_multiple_of(SEGMENT_BYTES) => {
                return Err(format!(
                    "a WQE is made of 16-byte segments, and the dump has {has}"
                ));
            }
            (Kind::Cqe, _) if dump.origin.is_none() && cqe::has_misplaced_row(&blocks.cqes) => {
                return Err(
                    "rows are missing from this dump, or mixed with those of another".into(),
                );
            }
            (Kind::Cqe, _) if cqe::is_byte_swapped(blocks.bytes) => return Err(HOST_ORDER.into()),
            _ if apparent.is_none() && !is_alone => {
                return Err(format!("these {has} do not look like a {kind}"));
            }
            (_, loss) => skipped.extend(loss.map(|loss| format!("line {}: {loss}", dump.line))),
        }
        Ok(blocks)
    }

    /// The dump without the entries that it has only part of, and why there are such.
    fn whole(dump: &'a Dump) -> (Self, Option<String>) {
        let (mut bytes, mut loss) = (&dump.bytes[..], dump.fault.clone());
        let offset = dump.origin.filter(|&origin| origin < MAX_OFFSET);
        let offset = offset.unwrap_or(0) as usize;
        // Exactly one block is an entry wherever it starts: someone cut it out of a file.
        if !offset.is_multiple_of(BLOCK_BYTES) && bytes.len() != BLOCK_BYTES {
            let head = offset.next_multiple_of(BLOCK_BYTES) - offset;
            bytes = bytes.get(head..).unwrap_or_default();
            loss.get_or_insert(format!(
                "the dump starts at offset {offset:#x}, in the middle of an entry"
            ));
        }
        let is_cut_ring = dump.header == Some(Header::Cqes)
            && bytes.len() > BLOCK_BYTES
            && !bytes.len().is_multiple_of(BLOCK_BYTES);
        if dump.origin.is_some() && is_cut_ring {
            loss.get_or_insert("the dump ends in the middle of an entry".into());
        }
        if loss.is_some() {
            bytes = &bytes[..bytes.len() / BLOCK_BYTES * BLOCK_BYTES];
        }
        let is_lone = bytes.len() == BLOCK_BYTES && loss.is_none();
        let first = if is_lone {
            0
        } else {
            offset.div_ceil(BLOCK_BYTES)
        };
        let cqes = cqe::split(bytes);
        (
            Self {
                dump,
                bytes,
                first,
                cqes,
            },
            loss,
        )
    }
}

/// What blocks without a header seem to be.
fn apparent_kind(Blocks { bytes, cqes, .. }: &Blocks<'_>) -> Option<Kind> {
    let are_cqes = bytes.len().is_multiple_of(BLOCK_BYTES)
        && bytes.iter().any(|&byte| byte != 0)
        && cqes.iter().all(|slot| cqe::is_plausible(&slot.cqe));
    let ring = wqe::split(bytes, false, None);
    let wqe_blocks = ring
        .wqes
        .iter()
        .filter(|it| wqe::claimed_len(&it.1).is_some());
    let wqe_blocks: usize = wqe_blocks.map(|it| it.1.len().div_ceil(BLOCK_BYTES)).sum();
    // The last byte of a WQE is often 0, as a good send's CQE has it. An error's is too rare to be chance.
    if are_cqes && (wqe_blocks == 0 || cqes.iter().any(|slot| cqe::is_error(&slot.cqe))) {
        Some(Kind::Cqe)
    } else {
        (wqe_blocks > 0 && wqe_blocks >= ring.unclaimed).then_some(Kind::Wqe)
    }
}
