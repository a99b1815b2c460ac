//! Takes the image out of what NVIDIA's `dpacc` writes, and puts it into the same container.
//!
//! That is an archive of host objects. One has a section `.dpa_bin_APP` holding a container, with
//! an image for each hardware model, and a section `.dpa_sig_APP` with room for a signature.

use std::ops::Range;

use object::read::archive::ArchiveFile;
use object::{archive, elf};

use crate::elf::{LE, Tables, range_in};
use crate::{Chip, Error, Image};

const MAGIC: &[u8] = b"NVDPAFBF";
const HEADER_BYTES: usize = 24;
const ENTRY_BYTES: usize = 32;
const KIND_ELF: u32 = 0;
const KIND_SIGNATURE: u32 = 3;

pub(crate) struct Payload<'a> {
    pub(crate) chip: Chip,
    pub(crate) elf: &'a [u8],
    pub(crate) signature: Option<&'a [u8]>,
}

/// A program's images, one for each chip. There is at least one.
type App<'a> = Vec<Payload<'a>>;

impl Image {
    /// A container with a copy of the image marked for each of `chips`, and where each copy lies. Not a
    /// stable interface.
    #[doc(hidden)]
    pub fn to_container(&self, chips: impl Iterator<Item = Chip>) -> (Vec<u8>, Vec<Range<usize>>) {
        let chips = Vec::from_iter(chips);
        let size = self.bytes().len();
        let first = HEADER_BYTES + chips.len() * ENTRY_BYTES;
        let starts = (0..chips.len()).map(|index| first + index * size.next_multiple_of(8));
        let places = Vec::from_iter(starts.map(|start| start..start + size));

        let mut container = MAGIC.to_vec();
        container.extend(
            [1, chips.len() as u32, 0, 0]
                .map(u32::to_le_bytes)
                .as_flattened(),
        );
        for (chip, place) in chips.iter().zip(&places) {
            container.extend(
                [chip.model().into(), KIND_ELF]
                    .map(u32::to_le_bytes)
                    .as_flattened(),
            );
            container.extend(
                [place.start as u64, size as u64, 0]
                    .map(u64::to_le_bytes)
                    .as_flattened(),
            );
        }
        for (chip, place) in chips.iter().zip(&places) {
            container.resize(place.start, 0);
            container.extend(self.marked_for(chip.model()).bytes());
        }
        (container, places)
    }
}

/// The program in `file`, or `None` if `file` is not output of `dpacc`.
pub(crate) fn extract(file: &[u8]) -> Result<Option<App<'_>>, Error> {
    if file.starts_with(MAGIC) {
        return from_container(file).map(Some);
    }
    let is_archive = file.starts_with(&archive::MAGIC);
    let mut apps = if is_archive {
        apps_in_archive(file)?
    } else {
        apps_in_object(file)?
    };
    match apps.len() {
        0 if is_archive => Err(Error::foreign(
            "it is an archive with no program from dpacc",
        )),
        0 | 1 => Ok(apps.pop()),
        count => Err(Error::foreign(format!(
            "it holds {count} programs from dpacc, not one"
        ))),
    }
}

fn apps_in_archive(file: &[u8]) -> Result<Vec<App<'_>>, Error> {
    let mut apps = Vec::new();
    for member in ArchiveFile::parse(file).map_err(Error::damaged)?.members() {
        let data = member
            .and_then(|member| member.data(file))
            .map_err(Error::damaged)?;
        apps.extend(apps_in_object(data)?);
    }
    Ok(apps)
}

fn apps_in_object(file: &[u8]) -> Result<Vec<App<'_>>, Error> {
    let is_host = crate::elf::header(file).is_ok_and(|h| h.e_machine.get(LE) != elf::EM_RISCV);
    let Some(Ok(tables)) = is_host.then(|| Tables::parse(file)) else {
        return Ok(Vec::new());
    };
    let data = |index: usize| &file[tables.sections[index].range.clone()];

    let mut apps = Vec::new();
    for (index, name) in tables.section_names.iter().enumerate() {
        let Some(app) = name.strip_prefix(".dpa_bin_") else {
            continue;
        };
        let mut payloads = match data(index) {
            container if container.starts_with(MAGIC) => from_container(container)?,
            elf => vec![Payload {
                chip: Chip::default(),
                elf,
                signature: None,
            }],
        };
        for payload in &mut payloads {
            let signature = match tables.section_index(&format!(".dpa_sig_{app}")).map(data) {
                Some(container) if container.starts_with(MAGIC) => {
                    entry(container, payload.chip, KIND_SIGNATURE)?
                }
                bare => bare,
            };
            payload.signature = signature.filter(is_filled).or(payload.signature);
        }
        apps.push(payloads);
    }
    Ok(apps)
}

fn from_container(container: &[u8]) -> Result<App<'_>, Error> {
    let mut app = Vec::new();
    // In this order, an image that runs on every chip comes before one that may not.
    for chip in [Chip::BlueField3, Chip::ConnectX7, Chip::ConnectX8] {
        if let Some(elf) = entry(container, chip, KIND_ELF)? {
            let signature = entry(container, chip, KIND_SIGNATURE)?.filter(is_filled);
            app.push(Payload {
                chip,
                elf,
                signature,
            });
        }
    }
    if app.is_empty() {
        return Err(Error::foreign(
            "dpacc's container has no image for BlueField-3, ConnectX-7 or ConnectX-8",
        ));
    }
    Ok(app)
}

/// The space for a signature is all zeros until the image is signed.
fn is_filled(signature: &&[u8]) -> bool {
    signature.iter().any(|&byte| byte != 0)
}

/// The entry of this kind for `chip`.
///
/// After the magic come a `u32` version, a `u32` count and 8 zero bytes. Each entry is a `u32`
/// model, a `u32` kind, a `u64` offset, a `u64` size and 8 zero bytes.
fn entry(container: &[u8], chip: Chip, kind: u32) -> Result<Option<&[u8]>, Error> {
    let cut_off = || Error::damaged("dpacc's container is cut off");
    let (header, rest) = container
        .split_at_checked(HEADER_BYTES)
        .ok_or_else(cut_off)?;
    let (version, count) = (
        little_endian(&header[8..12]),
        little_endian(&header[12..16]),
    );
    if version != 1 {
        return Err(Error::foreign(format!(
            "dpacc's container has version {version}, not 1"
        )));
    }
    let entries = rest
        .as_chunks::<ENTRY_BYTES>()
        .0
        .get(..count as usize)
        .ok_or_else(cut_off)?;
    let wanted = (chip.model().into(), kind.into());
    let Some(entry) = entries
        .iter()
        .find(|e| (little_endian(&e[..4]), little_endian(&e[4..8])) == wanted)
    else {
        return Ok(None);
    };
    let range = range_in(
        container,
        little_endian(&entry[8..16]),
        little_endian(&entry[16..24]),
    );
    Ok(Some(&container[range.ok_or_else(cut_off)?]))
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes
        .iter()
        .rev()
        .fold(0, |value, &byte| value << 8 | u64::from(byte))
}
