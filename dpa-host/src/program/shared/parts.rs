//! Splits a shared element into byte ranges that are read-only, atomic or locked.

use std::ops::Range;

use dpa_abi::descriptor::Control;
use dpa_abi::manifest::Kind;
use dpa_abi::{Element, Shape};

/// How threads share some bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Sharing {
    ReadOnly,
    Atomic,
    Locked,
}

impl Sharing {
    pub(super) fn read(self) -> u64 {
        match self {
            Self::ReadOnly => Control::READ_PLAIN,
            Self::Atomic => Control::READ_ATOMICS,
            Self::Locked => Control::READ_LOCKED,
        }
    }

    pub(super) fn write(self) -> Option<u64> {
        match self {
            Self::ReadOnly => None,
            Self::Atomic => Some(Control::WRITE_ATOMICS),
            Self::Locked => Some(Control::WRITE_LOCKED),
        }
    }
}

#[derive(Clone, Debug)]
pub(super) struct Part {
    pub(super) sharing: Sharing,
    /// Within the element's value.
    pub(super) bytes: Range<usize>,
}

/// The parts of `E`'s value, in order. Each atomic is one.
pub(super) fn of<E: Element>() -> Vec<Part> {
    let whole = |sharing| {
        let bytes = 0..size_of::<E::Value>();
        vec![Part { sharing, bytes }]
    };
    match E::KIND {
        Kind::ATOMICS => whole(Sharing::Atomic),
        Kind::LOCKED => whole(Sharing::Locked),
        Kind::MIXED => {
            let mut parts = Vec::new();
            append(&E::ELEMENT_SHAPE, &mut parts);
            parts
        }
        _ => whole(Sharing::ReadOnly),
    }
}

fn append(shape: &Shape, parts: &mut Vec<Part>) {
    let (sharing, size) = match *shape {
        Shape::Array(element, len) => return (0..len).for_each(|_| append(element, parts)),
        Shape::Struct(_, fields) => return fields.iter().for_each(|it| append(&it.1, parts)),
        Shape::Scalar("AtomicU32") => (Sharing::Atomic, 4),
        Shape::Scalar("AtomicU64") => (Sharing::Atomic, 8),
        Shape::Scalar("u8" | "i8") => (Sharing::ReadOnly, 1),
        Shape::Scalar("u16" | "i16") => (Sharing::ReadOnly, 2),
        Shape::Scalar("u32" | "i32") => (Sharing::ReadOnly, 4),
        Shape::Scalar("u64" | "i64") => (Sharing::ReadOnly, 8),
        _ => return,
    };
    let start = parts.last().map_or(0, |last| last.bytes.end);
    match parts.last_mut() {
        Some(last) if sharing == Sharing::ReadOnly && last.sharing == sharing => {
            last.bytes.end += size;
        }
        _ => parts.push(Part {
            sharing,
            bytes: start..start + size,
        }),
    }
}
