//! Example programs for the BlueField-3 DPA, one a file in `src/bin`. This library holds the types
//! that they share with their hosts.

#![no_std]
#![forbid(unsafe_code)]
