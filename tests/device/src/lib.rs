//! Device programs written only for the tests.
