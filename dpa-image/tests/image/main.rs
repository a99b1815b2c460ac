//! Tests on images that the real compiler and linker made.

mod checks;
mod dpacc;
mod fixtures;
mod mutation;
mod parse;
mod strip;
