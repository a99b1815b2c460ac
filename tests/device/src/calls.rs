//! The types of the `calls` program.

/// Larger than an RPC's reply word.
#[dpa_abi::plain]
#[derive(Debug, PartialEq)]
pub struct Summary {
    /// The sum of the values.
    pub sum: u64,
    /// The smallest.
    pub least: u32,
    /// The largest.
    pub most: u32,
    /// How many have each remainder by 4.
    pub by_remainder: [u16; 4],
}

/// Eight words that writers keep equal, so that a torn value shows.
pub type Stripe = [u64; 8];
