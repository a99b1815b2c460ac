//! The table against real builds of rdma-core, under a stub of libflexio.
#![cfg(target_env = "gnu")]

use std::ffi::CString;
use std::path::Path;

use flexio_sys::describe::{FUNCTIONS, Function};
use flexio_sys::{Api, Library, mlx5dv_export_sizes};

use crate::sandbox::sandboxed;

/// The address of a symbol in exactly that version, or 0.
fn address(library: Library, name: &str, version: &str) -> usize {
    let [file, name, version] =
        [library.soname(), name, version].map(|text| CString::new(text).unwrap());
    // SAFETY: the strings are terminated, and the handle is checked.
    unsafe {
        let handle = libc::dlopen(file.as_ptr(), libc::RTLD_NOW | libc::RTLD_NOLOAD);
        assert!(!handle.is_null(), "{library} is not loaded");
        libc::dlvsym(handle, name.as_ptr(), version.as_ptr()).addr()
    }
}

fn unresolved() -> impl Iterator<Item = &'static Function> {
    FUNCTIONS
        .iter()
        .filter(|f| f.library != Library::Flexio && address(f.library, f.name, f.version) == 0)
}

#[test]
#[ignore = "needs libibverbs1, ibverbs-providers and librdmacm1"]
fn every_required_symbol_resolves_in_the_system_libraries() {
    sandboxed(
        |sandbox| drop(sandbox.stub(Library::Flexio)),
        |_| {
            let api = Api::load().unwrap();
            assert_eq!(
                unresolved()
                    .filter(|f| !f.optional || f.library == Library::Rdmacm)
                    .map(|f| f.name)
                    .collect::<Vec<_>>(),
                [""; 0]
            );
            let lacks_sizes = unresolved().any(|f| f.name == "_mlx5dv_get_export_sizes");
            assert_eq!(api._mlx5dv_get_export_sizes.is_none(), lacks_sizes);

            let [old, new] =
                ["IBVERBS_1.0", "IBVERBS_1.1"].map(|v| address(Library::Ibverbs, "ibv_reg_mr", v));
            assert_ne!(old, new);
            assert_eq!(api.ibv_reg_mr as usize, new);
        },
    );
}

#[test]
#[ignore = "needs RDMA_CORE_NEW, the prefix of rdma-core 63 or later"]
fn the_newer_symbols_resolve_in_a_newer_release() {
    sandboxed(
        |sandbox| {
            let prefix = std::env::var_os("RDMA_CORE_NEW").expect("RDMA_CORE_NEW is not set");
            let flexio = sandbox.stub(Library::Flexio);
            sandbox
                .child
                .env("FLEXIO_LIBRARY", flexio)
                .env("LD_LIBRARY_PATH", Path::new(&prefix).join("lib"));
        },
        |_| {
            let api = Api::load().unwrap();
            assert_eq!(unresolved().map(|f| f.name).collect::<Vec<_>>(), [""; 0]);
            assert!(api.mlx5dv_devx_uar_export_dmabuf_fd.is_some());

            let mut sizes = mlx5dv_export_sizes::default();
            // SAFETY: the size is the struct's own.
            unsafe { api._mlx5dv_get_export_sizes.unwrap()(&mut sizes, size_of_val(&sizes)) };
            assert_eq!(
                [
                    sizes.var_attrs_size,
                    sizes.devx_umem_attrs_size,
                    sizes.devx_obj_attrs_size
                ],
                [24, 8, 32]
            );
        },
    );
}
