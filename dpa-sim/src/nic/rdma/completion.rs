//! Encoding the completion queue entries (CQEs) of a QP.

use crate::nic::cqe::{Cqe, RECEIVE_ERROR, SEND_ERROR, SENT, SOLICITED};

/// A syndrome, and a vendor syndrome that real NICs have given with it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Fault(u8, u8);

impl Fault {
    pub(super) const LENGTH: Self = Self(0x01, 0x68);
    pub(super) const MALFORMED: Self = Self(0x02, 0x68);
    pub(super) const SOURCE_KEY: Self = Self(0x04, 0x53);
    pub(super) const READ_KEY: Self = Self(0x04, 0x32);
    pub(super) const RECEIVE_KEY: Self = Self(0x04, 0x30);
    pub(super) const FLUSHED: Self = Self(0x05, 0xf9);
    pub(super) const INVALID_REQUEST: Self = Self(0x12, 0x8a);
    pub(super) const REMOTE_ACCESS: Self = Self(0x13, 0x88);
    pub(super) const REMOTE_OPERATION: Self = Self(0x14, 0x89);
    pub(super) const RETRIES: Self = Self(0x15, 0x81);
    pub(super) const RNR_RETRIES: Self = Self(0x16, 0x87);
}

/// The fields of a responder's CQE that describe the message.
#[derive(Clone, Copy, Debug)]
pub(super) struct ReceivedMessage {
    pub(super) opcode: u8,
    pub(super) len: u32,
    pub(super) immediate: u32,
    pub(super) is_solicited: bool,
    /// For a datagram, the sender's queue pair and LID.
    pub(super) source: Option<(u32, u16)>,
}

/// The fields of every CQE that identify its QP.
#[derive(Clone, Copy, Debug)]
pub(super) struct QpIdentity {
    pub(super) number: u32,
    pub(super) user_index: u32,
}

impl QpIdentity {
    /// On success, `outcome` holds the byte count of an RDMA read, or 0.
    pub(super) fn send_cqe(
        self,
        counter: u16,
        wqe_opcode: u8,
        outcome: Result<u32, Fault>,
        now: u64,
    ) -> Cqe {
        let mut cqe = match outcome {
            Ok(len) => self.success(counter, SENT, len, now),
            Err(fault) => self.failure(counter, SEND_ERROR, fault),
        };
        cqe[56] = wqe_opcode;
        cqe[63] |= if outcome.is_err() { SOLICITED } else { 0 };
        cqe
    }

    pub(super) fn receive_cqe(
        self,
        counter: u16,
        outcome: Result<ReceivedMessage, Fault>,
        now: u64,
    ) -> Cqe {
        let message = match outcome {
            Ok(message) => message,
            Err(fault) => return self.failure(counter, RECEIVE_ERROR, fault),
        };
        let mut cqe = self.success(counter, message.opcode, message.len, now);
        if let Some((queue, lid)) = message.source {
            cqe[22..24].copy_from_slice(&lid.to_be_bytes());
            cqe[24..28].copy_from_slice(&queue.to_be_bytes());
        }
        cqe[36..40].copy_from_slice(&message.immediate.to_be_bytes());
        cqe[63] |= if message.is_solicited { SOLICITED } else { 0 };
        cqe
    }

    fn success(self, counter: u16, opcode: u8, len: u32, now: u64) -> Cqe {
        let mut cqe = self.cqe(counter, opcode);
        cqe[44..48].copy_from_slice(&len.to_be_bytes());
        cqe[48..56].copy_from_slice(&now.to_be_bytes());
        cqe
    }

    fn failure(self, counter: u16, opcode: u8, Fault(syndrome, vendor): Fault) -> Cqe {
        let mut cqe = self.cqe(counter, opcode);
        (cqe[54], cqe[55]) = (vendor, syndrome);
        cqe
    }

    fn cqe(self, counter: u16, opcode: u8) -> Cqe {
        let mut cqe = [0; 64];
        cqe[32..36].copy_from_slice(&(self.user_index & 0xff_ffff).to_be_bytes());
        cqe[56..60].copy_from_slice(&self.number.to_be_bytes());
        cqe[60..62].copy_from_slice(&counter.to_be_bytes());
        cqe[63] = opcode << 4;
        cqe
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    const DUMPS: &str = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../shared/vectors/mlx5-dumps.json"
    );

    #[test]
    #[ignore = "needs ../shared/vectors"]
    fn completions_equal_those_of_real_nics() {
        let dumps: Vec<Value> =
            serde_json::from_slice(&std::fs::read(DUMPS).expect(DUMPS)).unwrap();
        for (name, outcome) in [
            ("send-ok", Ok(0)),
            ("sq-overwritten-wqe-error", Err(Fault::MALFORMED)),
            ("sq-flush-after-error", Err(Fault::FLUSHED)),
            ("write-local-protection", Err(Fault::SOURCE_KEY)),
            ("read-local-protection", Err(Fault::READ_KEY)),
            ("rc-recv-local-protection", Err(Fault::RECEIVE_KEY)),
            ("write-remote-access-owner1", Err(Fault::REMOTE_ACCESS)),
            ("send-rnr-retry-exceeded", Err(Fault::RNR_RETRIES)),
        ] {
            let hex = dumps.iter().find(|dump| dump["name"] == name).expect(name)["hex"]
                .as_str()
                .unwrap();
            let mut real: Cqe =
                std::array::from_fn(|at| u8::from_str_radix(&hex[2 * at..][..2], 16).unwrap());
            let word = |at: usize| u64::from_be_bytes(*real[at..].first_chunk().unwrap());
            let identity = QpIdentity {
                number: (word(56) >> 32) as u32 & 0xff_ffff,
                user_index: word(28) as u32,
            };
            let counter = (word(56) >> 16) as u16;
            let ours = match outcome {
                Err(fault @ Fault::RECEIVE_KEY) => identity.receive_cqe(counter, Err(fault), 0),
                _ => identity.send_cqe(counter, real[56], outcome, word(48)),
            };
            // The CQ adds the signature and the owner bit. The hardware syndrome has no known
            // meaning.
            (real[62], real[63]) = (0, real[63] & !1);
            real[52] = if outcome.is_err() { 0 } else { real[52] };
            assert_eq!(ours, real, "{name}");
        }
    }
}
