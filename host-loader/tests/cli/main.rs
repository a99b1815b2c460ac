//! Runs the command as its users do.

mod decode;
mod support;
