//! The chips that have a DPA.

use core::fmt;
use core::str::FromStr;

/// A chip that has a DPA. It prints as its name, and parses from `bf3`, `cx7` or `cx8`.
///
/// ```
/// use dpa_abi::Chip;
///
/// let chip: Chip = "cx8".parse()?;
/// assert_eq!((chip.model(), chip.has_zba()), (3, true));
/// assert_eq!(chip.to_string(), "ConnectX-8");
/// # Ok::<(), dpa_abi::UnknownChip>(())
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Chip {
    /// ConnectX-7.
    ConnectX7,
    /// BlueField-3.
    #[default]
    BlueField3,
    /// ConnectX-8.
    ConnectX8,
}

impl Chip {
    /// Every chip, in order of model.
    pub const ALL: &[Self] = &[Self::ConnectX7, Self::BlueField3, Self::ConnectX8];

    /// The number by which libflexio and an image's `.dpa.attributes` know it.
    pub const fn model(self) -> u8 {
        match self {
            Self::ConnectX7 => 1,
            Self::BlueField3 => 2,
            Self::ConnectX8 => 3,
        }
    }

    /// The chip with this [`model`](Self::model).
    pub fn from_model(model: u32) -> Option<Self> {
        let mut chips = Self::ALL.iter().copied();
        chips.find(|chip| u32::from(chip.model()) == model)
    }

    /// The name that command lines take, and that follows `nv-dpa-` for `dpacc`.
    pub const fn short_name(self) -> &'static str {
        match self {
            Self::ConnectX7 => "cx7",
            Self::BlueField3 => "bf3",
            Self::ConnectX8 => "cx8",
        }
    }

    /// Whether its cores add Zba to what every chip runs: RV64IMAC with Zbb and Zbs.
    pub const fn has_zba(self) -> bool {
        matches!(self, Self::ConnectX8)
    }

    /// Whether it has Arm cores, which may manage its switch.
    pub const fn has_arm_cores(self) -> bool {
        matches!(self, Self::BlueField3)
    }

    /// How many threads it can run at once, if anyone has reported that.
    pub const fn execution_units(self) -> Option<u32> {
        match self {
            Self::ConnectX7 => None,
            Self::BlueField3 => Some(190),
            Self::ConnectX8 => Some(256),
        }
    }
}

impl fmt::Display for Chip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ConnectX7 => "ConnectX-7",
            Self::BlueField3 => "BlueField-3",
            Self::ConnectX8 => "ConnectX-8",
        })
    }
}

impl FromStr for Chip {
    type Err = UnknownChip;

    fn from_str(name: &str) -> Result<Self, UnknownChip> {
        let mut chips = Self::ALL.iter().copied();
        chips
            .find(|chip| chip.short_name().eq_ignore_ascii_case(name))
            .ok_or(UnknownChip)
    }
}

/// A name that is no [`Chip`]'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnknownChip;

impl fmt::Display for UnknownChip {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a chip is bf3, cx7 or cx8")
    }
}

impl core::error::Error for UnknownChip {}
