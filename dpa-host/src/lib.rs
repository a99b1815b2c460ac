//! Safe host library for the BlueField-3 DPA.
