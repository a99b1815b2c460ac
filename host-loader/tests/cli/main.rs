//! Runs the command as its users do.

mod command;
mod decode;
mod frames;
mod images;
mod input;
mod logs;
mod network;
mod output;
mod run;
mod support;
