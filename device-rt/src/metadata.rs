//! What the NIC found in a received frame.

use dpa_abi::cqe::{Checks, Cqe, Headers, MiniFormat};

/// What the NIC says about a received frame.
///
/// A compressed completion carries only what its [`MiniFormat`] names. All else is `None` then.
#[derive(Clone, Copy, Debug)]
pub struct Metadata<'q> {
    cqe: &'q Cqe,
    compression: Option<MiniFormat>,
}

impl<'q> Metadata<'q> {
    #[inline(always)]
    pub(crate) fn new(cqe: &'q Cqe, compression: Option<MiniFormat>) -> Self {
        Self { cqe, compression }
    }

    #[inline(always)]
    pub(crate) fn cqe(&self) -> &'q Cqe {
        self.cqe
    }

    #[inline(always)]
    pub(crate) fn plain(&self) -> Option<&'q Cqe> {
        self.carried_by(&[])
    }

    #[inline(always)]
    fn carried_by(&self, formats: &[MiniFormat]) -> Option<&'q Cqe> {
        self.compression
            .is_none_or(|format| formats.contains(&format))
            .then_some(self.cqe)
    }

    /// Whether the completion was compressed.
    #[inline]
    pub fn is_compressed(&self) -> bool {
        self.compression.is_some()
    }

    /// Which checksums were good.
    #[inline]
    pub fn checks(&self) -> Option<Checks> {
        self.plain().map(Cqe::checks)
    }

    /// The L3 and L4 types.
    #[inline]
    pub fn headers(&self) -> Option<Headers> {
        self.carried_by(&[MiniFormat::L3L4]).map(Cqe::headers)
    }

    /// The RSS hash. libflexio gives a queue no hash function, so expect 0.
    #[inline]
    pub fn hash(&self) -> Option<u32> {
        self.carried_by(&[MiniFormat::Hash]).map(Cqe::hash)
    }

    /// The raw ones'-complement sum of the packet.
    #[inline]
    pub fn checksum(&self) -> Option<u16> {
        self.carried_by(&[MiniFormat::Checksum, MiniFormat::ChecksumStride])
            .map(Cqe::checksum)
    }

    /// The tag of the steering rule that the frame matched; 0 if it has none.
    #[inline]
    pub fn flow_tag(&self) -> Option<u32> {
        self.carried_by(&[MiniFormat::FlowTag]).map(Cqe::flow_tag)
    }

    /// The priority and identifier of the VLAN tag that the NIC took out, on a port that strips.
    #[inline]
    pub fn stripped_vlan(&self) -> Option<u16> {
        self.plain()?.stripped_vlan()
    }

    /// The NIC's clock when the frame arrived.
    #[inline]
    pub fn timestamp(&self) -> Option<u64> {
        self.plain().map(Cqe::timestamp)
    }
}
