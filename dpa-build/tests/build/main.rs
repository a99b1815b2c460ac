//! Builds of a small project in a temporary directory.

mod dpacc;
mod programs;
mod project;
