//! What `kv-cache` shares with its host.

/// The UDP port of requests.
pub const PORT: u16 = 11311;
/// How many keys the device holds.
pub const CAPACITY: usize = 1024;

macro_rules! short_strings {
    ($($(#[$doc:meta])* $name:ident, $most:literal;)*) => {$(
        $(#[$doc])*
        #[dpa_abi::plain]
        #[derive(Debug, PartialEq, Eq, Hash)]
        pub struct $name {
            len: u8,
            padded: [u8; $most],
        }

        impl $name {
            /// `None` if there are too many bytes.
            #[inline]
            pub fn new(bytes: &[u8]) -> Option<Self> {
                let mut padded = [0; $most];
                padded.get_mut(..bytes.len())?.copy_from_slice(bytes);
                Some(Self { len: bytes.len() as u8, padded })
            }

            /// The bytes.
            #[inline]
            pub fn bytes(&self) -> &[u8] {
                &self.padded[..usize::from(self.len).min($most)]
            }
        }
    )*};
}

short_strings! {
    /// Up to 31 bytes.
    Key, 31;
    /// Up to 94 bytes.
    Value, 94;
}

/// A change to the device's table.
#[dpa_abi::plain]
#[derive(Debug)]
pub struct Update {
    /// The key to change.
    pub key: Key,
    /// Its new value.
    pub value: Value,
    /// 1 to remove the key instead.
    pub removes: u8,
}

impl Update {
    /// Gives `key` a value.
    pub fn put(key: Key, value: Value) -> Self {
        Self {
            key,
            value,
            removes: 0,
        }
    }

    /// Removes `key`, if it is there.
    pub fn remove(key: Key) -> Self {
        Self {
            key,
            value: zerocopy::FromZeros::new_zeroed(),
            removes: 1,
        }
    }
}
