//! A strict simulator of the BlueField-3 DPA behind the C functions of libflexio.

mod cpu;
mod source;
