//! What the NIC found in a received frame.

use dpa_abi::cqe::{Checks, Cqe, Headers, Mini};

/// What the NIC says about a received frame.
///
/// A compressed completion carries only what its [format](dpa_abi::cqe::MiniFormat) names. Every
/// other field is then `None`.
#[derive(Clone, Copy, Debug)]
pub struct Metadata<'q> {
    cqe: &'q Cqe,
    mini: Option<Mini>,
}

impl<'q> Metadata<'q> {
    #[inline(always)]
    pub(crate) fn new(cqe: &'q Cqe, mini: Option<Mini>) -> Self {
        Self { cqe, mini }
    }

    #[inline(always)]
    pub(crate) fn cqe(&self) -> &'q Cqe {
        self.cqe
    }

    #[inline(always)]
    pub(crate) fn plain(&self) -> Option<&'q Cqe> {
        self.mini.is_none().then_some(self.cqe)
    }

    #[inline(always)]
    fn field<T>(&self, of_plain: fn(&Cqe) -> T, of_mini: fn(Mini) -> Option<T>) -> Option<T> {
        self.mini.map_or_else(|| Some(of_plain(self.cqe)), of_mini)
    }

    /// Whether the completion was compressed.
    #[inline]
    pub fn is_compressed(&self) -> bool {
        self.mini.is_some()
    }

    /// Which checksums were good.
    #[inline]
    pub fn checks(&self) -> Option<Checks> {
        self.plain().map(Cqe::checks)
    }

    /// The L3 and L4 types.
    #[inline]
    pub fn headers(&self) -> Option<Headers> {
        self.field(Cqe::headers, Mini::headers)
    }

    /// The RSS hash. It is 0 unless the frame was steered by RSS.
    #[inline]
    pub fn hash(&self) -> Option<u32> {
        self.field(Cqe::hash, Mini::hash)
    }

    /// The raw ones'-complement sum of the packet.
    #[inline]
    pub fn checksum(&self) -> Option<u16> {
        self.field(Cqe::checksum, Mini::checksum)
    }

    /// The tag of the steering rule that the frame matched; 0 if it has none.
    #[inline]
    pub fn flow_tag(&self) -> Option<u32> {
        self.field(Cqe::flow_tag, Mini::flow_tag)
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
