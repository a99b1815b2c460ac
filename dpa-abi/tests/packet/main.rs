//! The packet module, against etherparse.

mod layers;
mod rewriting;
