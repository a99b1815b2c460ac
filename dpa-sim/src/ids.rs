//! The ids by which the parts of the card refer to each other's objects.

use std::fmt;

slotmap::new_key_type! {
    pub(crate) struct ProcessId;
    pub(crate) struct ThreadId;
    pub(crate) struct CqId;
    pub(crate) struct SqId;
}

/// Identifies one received frame. It follows the frame's bytes as they are copied, so that a sent
/// frame can be traced to a received one. The default stands for no frame.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Stamp(pub(crate) u64);

/// A queue as programs name it. Numbers are unique only within a device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum QueueName {
    Cq(u32),
    Sq(u32),
    Rq(u32),
    Qp(u32),
    Rmp(u32),
}

impl fmt::Display for QueueName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Cq(number) => write!(f, "CQ {number:#x}"),
            Self::Sq(number) => write!(f, "SQ {number:#x}"),
            Self::Rq(number) => write!(f, "RQ {number:#x}"),
            Self::Qp(number) => write!(f, "QP {number:#x}"),
            Self::Rmp(number) => write!(f, "RMP {number:#x}"),
        }
    }
}
