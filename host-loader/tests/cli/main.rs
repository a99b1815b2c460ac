//! Runs the command as its users do.

mod allow;
mod arm;
mod build;
mod c_hosts;
mod c_sdk;
mod call;
mod command;
mod debugger;
mod decode;
mod doctor;
mod estimate;
mod frames;
mod images;
mod input;
mod libraries;
mod logs;
mod memory;
mod network;
mod new;
mod output;
mod profile;
mod races;
mod run;
mod selftest;
mod support;
mod time;
