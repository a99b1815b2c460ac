//! Tests of the types, the table and the loader.

mod table;
