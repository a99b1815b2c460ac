//! The stubs through which `flexio_hw_rpc` calls a function. Each argument has a word of its own.

use device_rt::raw::fence;

macro_rules! unpack_stubs {
    ($($name:ident($($argument:ident),*);)*) => {c_functions! {$(
        // Only the host refers to a stub, by name, so the linker must be told to keep it.
        #[unsafe(link_section = concat!(".text.dpa_entry.", stringify!($name)))]
        fn $name(arguments: *const u64, function: unsafe extern "C" fn($($argument: u64),*) -> u64) -> u64 {
            let [$($argument),*]: [u64; _] = arguments.cast::<[u64; _]>().read();
            let result = function($($argument),*);
            // The host, and handlers that it wakes next, must see what the function stored.
            fence::publish();
            result
        }
    )*}};
}

unpack_stubs! {
    // `dpacc` picks one of these by the number of parameters.
    _dpacc_flexio_dev_arg_unpack_0();
    _dpacc_flexio_dev_arg_unpack_1(a);
    _dpacc_flexio_dev_arg_unpack_2(a, b);
    _dpacc_flexio_dev_arg_unpack_3(a, b, c);
    _dpacc_flexio_dev_arg_unpack_4(a, b, c, d);
    _dpacc_flexio_dev_arg_unpack_5(a, b, c, d, e);
    _dpacc_flexio_dev_arg_unpack_6(a, b, c, d, e, f);
    _dpacc_flexio_dev_arg_unpack_7(a, b, c, d, e, f, g);
    _dpacc_flexio_dev_arg_unpack_8(a, b, c, d, e, f, g, h);

    // libflexio looks for these names.
    _dpacc_flexio_dev_arg_unpack_flexio_dev_entry_point_flexio_hw_rpc(a);
    _dpacc_flexio_dev_arg_unpack_flexio_dev_entry_point_flexio_dev_event_handler_wrapper(a);
    _dpacc_flexio_dev_arg_unpack_flexio_dev_msg_rpc_msg_stream_cfg(a);
    _dpacc_flexio_dev_arg_unpack_flexio_dev_msg_rpc_msg_stream_close(a);
    _dpacc_flexio_dev_arg_unpack_flexio_dev_msg_msg_stream_level_set(a);
}
