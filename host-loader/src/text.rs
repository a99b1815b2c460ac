//! Small pieces of wording.

pub(crate) use dpa_sim::show::text::{count, grouped, printable, xml};

pub(crate) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
