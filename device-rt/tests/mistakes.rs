//! Programs that must not compile, each beside the errors that its author would see.
//!
//! `TRYBUILD=overwrite cargo test -p device-rt -- --include-ignored` records the errors anew.

#[test]
fn the_macros_point_at_each_mistake() {
    trybuild::TestCases::new().compile_fail("tests/macros/*.rs");
}

#[test]
#[ignore = "needs Rust 1.95 without rust-src, since the compiler's own wording is recorded"]
fn the_types_refuse_what_would_be_unsound() {
    trybuild::TestCases::new().compile_fail("tests/types/*.rs");
}
