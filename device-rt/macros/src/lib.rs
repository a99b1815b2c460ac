//! Attribute macros of device-rt.
