//! The three sections in which an image says what it was built for.

use serde::Serialize;

use crate::{Chip, Image};

const ATTRIBUTES: &str = ".dpa.attributes";

/// What an image says it was built for. Images from before FlexIO 25.01 may say nothing.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Versions {
    /// The RTOS interface (`.flexio_os_ver`), which libflexio takes as `dpa_api_version`.
    pub os: Option<u64>,
    /// Each device library's interface (`.flexio_dev_ver`), which libflexio takes as
    /// `flexio_dev_versions`: major << 24 | minor << 16 | patch, so 25.01 is `0x1901_0000`.
    pub device_libraries: Vec<u64>,
    /// The hardware (`.dpa.attributes`): 1 ConnectX-7, 2 BlueField-3, 3 ConnectX-8.
    pub model: Option<u8>,
}

impl Versions {
    /// The [`model`](Self::model) of a BlueField-3.
    pub const BLUEFIELD_3: u8 = Chip::BlueField3.model();

    pub(crate) fn of(image: &Image) -> Self {
        let words = |name| {
            image
                .section_data(name)
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(u64::from_le_bytes)
        };
        Self {
            os: words(".flexio_os_ver").next(),
            device_libraries: words(".flexio_dev_ver").collect(),
            model: model(image.section_data(ATTRIBUTES)).copied(),
        }
    }
}

impl Image {
    /// The chip that the image is marked for, if it names one that is known. It runs on any other
    /// whose [checks](Self::check_for) it passes.
    pub fn chip(&self) -> Option<Chip> {
        Chip::from_model(self.versions().model?.into())
    }

    /// The same image, marked for the hardware `model`. One that has no mark stays as it is, and so
    /// does one that came with a signature.
    #[must_use]
    pub fn marked_for(&self, model: u8) -> Self {
        let mut marked = self.clone();
        let mark = self::model(self.section_data(ATTRIBUTES));
        if let Some(offset) = mark.and_then(|mark| self.bytes().element_offset(mark))
            && self.signature().is_none()
        {
            marked.bytes[offset] = model;
        }
        marked
    }
}

/// Reads `A`, a length, the vendor, the file tag, a length, and then pairs of tag and value.
fn model(attributes: &[u8]) -> Option<&u8> {
    const TAG_MODEL: u8 = 2;
    let subsection = attributes.strip_prefix(b"A")?.get(4..)?;
    let pairs = subsection.strip_prefix(b"nvidia\0\x01")?.get(4..)?;
    pairs
        .as_chunks()
        .0
        .iter()
        .find(|[tag, _]| *tag == TAG_MODEL)
        .map(|[_, value]| value)
}
