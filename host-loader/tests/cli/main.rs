//! Runs the command as its users do.

mod decode;
mod frames;
mod input;
mod network;
mod output;
mod support;
