//! The C types and functions of libflexio and rdma-core, loaded at run time.
