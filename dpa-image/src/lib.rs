//! Reads, checks and strips DPA images.
