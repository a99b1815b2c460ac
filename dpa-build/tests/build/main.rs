//! Builds of a small project in a temporary directory.

mod build_script;
mod dpacc;
mod programs;
mod project;
