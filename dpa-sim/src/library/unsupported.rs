//! The functions that the simulator lacks. Each fails, and the message names it.

use std::ffi::{c_char, c_int, c_void};

use flexio_sys::*;

use super::Ptr;
use super::{Handle, Library};
use crate::refusal::{Refusal, Result};

macro_rules! unsupported {
    ($(fn $name:ident($($ty:ty),*) -> $returns:ty;)*) => {
        impl Library {
            $(pub(crate) fn $name(&mut self, $(_: $ty),*) -> Result<$returns> {
                Err(Refusal::new("the simulator does not have this function").errno(libc::EOPNOTSUPP))
            })*
        }
    };
}

unsupported! {
    fn flexio_resources_create(Ptr<c_char>, Ptr<c_void>, usize, Ptr<*mut flexio_resources>) -> ();
    fn flexio_resources_destroy(Ptr<flexio_resources>) -> ();
    fn flexio_resources_get_app_name(Ptr<flexio_resources>) -> *const c_char;
    fn flexio_resources_get_eus(Ptr<flexio_resources>) -> *const u32;
    fn flexio_resources_get_eus_num(Ptr<flexio_resources>) -> c_int;
    fn flexio_resources_get_eugs(Ptr<flexio_resources>) -> *const u32;
    fn flexio_resources_get_eugs_num(Ptr<flexio_resources>) -> c_int;

    fn mlx5dv_devx_alloc_uar(Ptr<ibv_context>, u32) -> Handle;
    fn mlx5dv_devx_free_uar(Ptr<mlx5dv_devx_uar>) -> ();
    fn mlx5dv_devx_uar_export_dmabuf_fd(Ptr<mlx5dv_devx_uar>) -> c_int;
    fn _mlx5dv_get_export_sizes(Ptr<mlx5dv_export_sizes>, usize) -> ();
}
