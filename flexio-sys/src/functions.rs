//! The one list of C functions.

/// Calls `callback!` with every vendor function. Not a stable interface.
///
/// `with_functions!(callback, TOKENS...)` puts the tokens first. The types are those of
/// `flexio_sys::signature`, which the caller must import. This pattern takes the list:
///
/// ```text
/// required { $($(#[$doc:meta])* [$library:ident $($version:literal)?]
///              fn $name:ident($($arg:ident: $ty:ty),*) -> $returns:ty;)* }
/// optional { the same }
/// variadic { the same; `...` follows the last parameter }
/// ```
#[doc(hidden)]
#[macro_export]
macro_rules! with_functions {
    ($($callback:tt)::+ $(, $($first:tt)*)?) => {
        $($callback)::+! {
            $($($first)*)?
            required {
                /// Says which release's fields the caller fills; once for the whole program. Fails with +1.
                [Flexio] fn flexio_version_set(version: u64) -> flexio_status;
                /// Sets how much the library prints, and returns the previous level.
                [Flexio] fn flexio_log_lvl_set(level: flexio_log_lvl) -> flexio_log_lvl;
                /// The device's generation.
                [Flexio] fn flexio_hw_model_id_get(context: *mut ibv_context) -> flexio_hw_model_id;

                /// Copies an image. Needs no device, and does not look inside.
                [Flexio] fn flexio_app_create(attr: *mut flexio_app_attr, out: *mut *mut flexio_app) -> flexio_status;
                /// Destroys an app, after its processes.
                [Flexio] fn flexio_app_destroy(app: *mut flexio_app) -> flexio_status;
                /// Says which hardware the image is for.
                [Flexio] fn flexio_app_hw_model_register(
                    app: *mut flexio_app, model: flexio_hw_model_id
                ) -> flexio_status;
                /// Finds an app of this program by name and model.
                [Flexio] fn flexio_app_get(
                    attr: *mut flexio_app_select_attr, out: *mut *mut flexio_app
                ) -> flexio_status;
                /// Lists the apps of this program.
                [Flexio] fn flexio_app_get_list(out: *mut *mut *mut flexio_app, count: *mut u32) -> flexio_status;
                /// Frees that list, but not the apps.
                [Flexio] fn flexio_app_list_free(list: *mut *mut flexio_app) -> flexio_status;
                /// The app's name, borrowed.
                [Flexio] fn flexio_app_get_name(app: *mut flexio_app) -> *const c_char;
                /// The size of the image in bytes.
                [Flexio] fn flexio_app_get_elf_size(app: *mut flexio_app) -> usize;
                /// Copies the image out.
                [Flexio] fn flexio_app_get_elf(app: *mut flexio_app, buffer: *mut u64, size: usize) -> flexio_status;
                /// Registers a symbol of the image under `key`, as a handler or an RPC.
                [Flexio] fn flexio_func_pup_register(
                    app: *mut flexio_app, name: *const c_char, unpack_name: *const c_char, key: *mut flexio_func_t,
                    argbuf_size: usize, pack: Option<flexio_func_arg_pack_fn_t>
                ) -> flexio_status;
                /// Reads a registration back. The name buffers take 257 bytes.
                [Flexio] fn flexio_func_get_register_info(
                    app: *mut flexio_app, key: *mut flexio_func_t, pup: *mut u32, name: *mut c_char,
                    unpack_name: *mut c_char, name_size: usize, argbuf_size: *mut usize,
                    pack: *mut Option<flexio_func_arg_pack_fn_t>, function: *mut flexio_uintptr_t,
                    unpack: *mut flexio_uintptr_t
                ) -> flexio_status;

                /// Loads the image onto the device. `attr` may be null.
                [Flexio] fn flexio_process_create(
                    context: *mut ibv_context, app: *mut flexio_app, attr: *const flexio_process_attr,
                    out: *mut *mut flexio_process
                ) -> flexio_status;
                /// Destroys a process, after everything in it.
                [Flexio] fn flexio_process_destroy(process: *mut flexio_process) -> flexio_status;
                /// Its protection domain, borrowed.
                [Flexio] fn flexio_process_get_pd(process: *mut flexio_process) -> *mut ibv_pd;
                /// Its default UAR, borrowed.
                [Flexio] fn flexio_process_get_uar(process: *mut flexio_process) -> *mut flexio_uar;
                /// The number of the memory object (DUMEM) that holds its heap.
                [Flexio] fn flexio_process_get_dumem_id(process: *mut flexio_process) -> u32;
                /// The token for a debugger; 0 when debugging is not permitted.
                [Flexio] fn flexio_process_udbg_token_get(process: *mut flexio_process) -> u64;
                /// Sets the device function that runs on a fault, before any thread exists.
                [Flexio] fn flexio_process_error_handler_set(
                    process: *mut flexio_process, key: *mut flexio_func_t
                ) -> flexio_status;
                /// A descriptor that turns readable when the process dies.
                [Flexio] fn flexio_err_handler_fd(process: *mut flexio_process) -> c_int;
                /// 0 while healthy; then 1-63 from the RTOS, 64-127 from FlexIO, 128-255 from the program.
                [Flexio] fn flexio_err_status_get(process: *mut flexio_process) -> c_int;
                /// Writes a core dump to `path` with `.PID.core` added.
                [Flexio] fn flexio_coredump_create(process: *mut flexio_process, path: *const c_char) -> flexio_status;
                /// Prints the crash data, and writes it to `path` with `.PID.crash` added.
                [Flexio] fn flexio_crash_data(process: *mut flexio_process, path: *const c_char) -> flexio_status;

                /// Allocates heap: 64-aligned and not cleared. Size 0 fails.
                [Flexio] fn flexio_buf_dev_alloc(
                    process: *mut flexio_process, size: usize, out: *mut flexio_uintptr_t
                ) -> flexio_status;
                /// Frees heap.
                [Flexio] fn flexio_buf_dev_free(
                    process: *mut flexio_process, address: flexio_uintptr_t
                ) -> flexio_status;
                /// Fills heap with a byte.
                [Flexio] fn flexio_buf_dev_memset(
                    process: *mut flexio_process, value: c_int, size: usize, to: flexio_uintptr_t
                ) -> flexio_status;
                /// Allocates heap and copies into it.
                [Flexio] fn flexio_copy_from_host(
                    process: *mut flexio_process, from: *const c_void, size: usize, out: *mut flexio_uintptr_t
                ) -> flexio_status;
                /// Copies into the heap.
                [Flexio] fn flexio_host2dev_memcpy(
                    process: *mut flexio_process, from: *const c_void, size: usize, to: flexio_uintptr_t
                ) -> flexio_status;
                /// Copies in any direction, source first. Like every copy, it waits without a time-out.
                [Flexio] fn flexio_memcpy(
                    process: *mut flexio_process, from: *mut flexio_mem, to: *mut flexio_mem, size: usize
                ) -> flexio_status;
                /// The state of the heap.
                [Flexio] fn flexio_process_mem_info_get(
                    process: *const flexio_process, out: *mut flexio_heap_mem_info
                ) -> flexio_status;
                /// Makes a key over a range of the heap.
                [Flexio] fn flexio_device_mkey_create(
                    process: *mut flexio_process, attr: *mut flexio_mkey_attr, out: *mut *mut flexio_mkey
                ) -> flexio_status;
                /// Destroys a key.
                [Flexio] fn flexio_device_mkey_destroy(mkey: *mut flexio_mkey) -> flexio_status;
                /// The key as WQEs hold it.
                [Flexio] fn flexio_mkey_get_id(mkey: *mut flexio_mkey) -> u32;

                /// Makes a thread.
                [Flexio] fn flexio_event_handler_create(
                    process: *mut flexio_process, attr: *mut flexio_event_handler_attr,
                    out: *mut *mut flexio_event_handler
                ) -> flexio_status;
                /// Destroys a thread, after the CQs that name it.
                [Flexio] fn flexio_event_handler_destroy(handler: *mut flexio_event_handler) -> flexio_status;
                /// Lets events wake the thread; it does not wake it. A nonzero `arg` replaces the attribute's.
                [Flexio] fn flexio_event_handler_run(handler: *mut flexio_event_handler, arg: u64) -> flexio_status;
                /// The thread for a CQ to name, borrowed.
                [Flexio] fn flexio_event_handler_get_thread(handler: *mut flexio_event_handler) -> *mut flexio_thread;
                /// The thread's number.
                [Flexio] fn flexio_event_handler_get_id(handler: *mut flexio_event_handler) -> u32;
                /// The number of the thread's firmware object.
                [Flexio] fn flexio_event_handler_get_obj_id(handler: *mut flexio_event_handler) -> u32;
                /// The number by which the device activates the thread.
                [Flexio] fn flexio_event_handler_get_activation_id(handler: *mut flexio_event_handler) -> u32;

                /// Makes a completion queue. A null `context`, here and for other queues, is the process's own.
                [Flexio] fn flexio_cq_create(
                    process: *mut flexio_process, context: *mut ibv_context, attr: *const flexio_cq_attr,
                    out: *mut *mut flexio_cq
                ) -> flexio_status;
                /// Destroys a completion queue, but frees no ring.
                [Flexio] fn flexio_cq_destroy(cq: *mut flexio_cq) -> flexio_status;
                /// Its number.
                [Flexio] fn flexio_cq_get_cq_num(cq: *mut flexio_cq) -> u32;
                /// Its firmware object, borrowed.
                [Flexio] fn flexio_cq_get_obj(cq: *mut flexio_cq) -> *mut mlx5dv_devx_obj;
                /// Sets its moderation; the period is in microseconds.
                [Flexio] fn flexio_cq_modify_moderation(
                    cq: *mut flexio_cq, max_count: u16, period: u16, mode: u16
                ) -> flexio_status;
                /// Reads its moderation.
                [Flexio] fn flexio_cq_query_moderation(
                    cq: *mut flexio_cq, max_count: *mut u16, period: *mut u16, mode: *mut u16
                ) -> flexio_status;

                /// Makes a send queue, ready for use.
                [Flexio] fn flexio_sq_create(
                    process: *mut flexio_process, context: *mut ibv_context, cq_num: u32, attr: *const flexio_wq_attr,
                    out: *mut *mut flexio_sq
                ) -> flexio_status;
                /// Makes a send queue on another function.
                [Flexio] fn flexio_sq_create_cross_dev(
                    process: *mut flexio_process, context: *mut ibv_context, cq_num: u32, attr: *const flexio_wq_attr,
                    out: *mut *mut flexio_sq
                ) -> flexio_status;
                /// Destroys a send queue.
                [Flexio] fn flexio_sq_destroy(sq: *mut flexio_sq) -> flexio_status;
                /// Its number.
                [Flexio] fn flexio_sq_get_wq_num(sq: *mut flexio_sq) -> u32;
                /// Makes a receive queue, ready for use.
                [Flexio] fn flexio_rq_create(
                    process: *mut flexio_process, context: *mut ibv_context, cq_num: u32, attr: *const flexio_wq_attr,
                    out: *mut *mut flexio_rq
                ) -> flexio_status;
                /// Makes a receive queue on another function.
                [Flexio] fn flexio_rq_create_cross_dev(
                    process: *mut flexio_process, context: *mut ibv_context, cq_num: u32, attr: *const flexio_wq_attr,
                    out: *mut *mut flexio_rq
                ) -> flexio_status;
                /// Destroys a receive queue, after the actions that name its TIR.
                [Flexio] fn flexio_rq_destroy(rq: *mut flexio_rq) -> flexio_status;
                /// Its number.
                [Flexio] fn flexio_rq_get_wq_num(rq: *mut flexio_rq) -> u32;
                /// Its firmware object, borrowed.
                [Flexio] fn flexio_rq_get_object(rq: *mut flexio_rq) -> *mut mlx5dv_devx_obj;
                /// The object that steering sends frames to, borrowed.
                [Flexio] fn flexio_rq_get_tir(rq: *mut flexio_rq) -> *mut mlx5dv_devx_obj;
                /// Moves a receive queue to the error state, for good.
                [Flexio] fn flexio_rq_set_err_state(rq: *mut flexio_rq) -> flexio_status;
                /// Makes a receive ring for queue pairs to share.
                [Flexio] fn flexio_rmp_create(
                    process: *mut flexio_process, context: *mut ibv_context, attr: *const flexio_wq_attr,
                    out: *mut *mut flexio_rmp
                ) -> flexio_status;
                /// Destroys a shared ring, after its queue pairs.
                [Flexio] fn flexio_rmp_destroy(rmp: *mut flexio_rmp) -> flexio_status;
                /// Its number.
                [Flexio] fn flexio_rmp_get_wq_num(rmp: *mut flexio_rmp) -> u32;

                /// Makes a queue pair, in the reset state.
                [Flexio] fn flexio_qp_create(
                    process: *mut flexio_process, context: *mut ibv_context, attr: *mut flexio_qp_attr,
                    out: *mut *mut flexio_qp
                ) -> flexio_status;
                /// Moves a queue pair one state on. `mask` may not be null.
                [Flexio] fn flexio_qp_modify(
                    qp: *mut flexio_qp, attr: *mut flexio_qp_attr, mask: *mut flexio_qp_attr_opt_param_mask
                ) -> flexio_status;
                /// Destroys a queue pair.
                [Flexio] fn flexio_qp_destroy(qp: *mut flexio_qp) -> flexio_status;
                /// Its number.
                [Flexio] fn flexio_qp_get_qp_num(qp: *mut flexio_qp) -> u32;
                /// Its state.
                [Flexio] fn flexio_qp_state_get(qp: *mut flexio_qp) -> flexio_qp_state;

                /// Makes a window onto the host memory registered on `pd`.
                [Flexio] fn flexio_window_create(
                    process: *mut flexio_process, pd: *mut ibv_pd, out: *mut *mut flexio_window
                ) -> flexio_status;
                /// Destroys a window.
                [Flexio] fn flexio_window_destroy(window: *mut flexio_window) -> flexio_status;
                /// Its number.
                [Flexio] fn flexio_window_get_id(window: *mut flexio_window) -> u32;
                /// Makes an outbox. `attr` may not be null.
                [Flexio] fn flexio_outbox_create(
                    process: *mut flexio_process, attr: *mut flexio_outbox_attr, out: *mut *mut flexio_outbox
                ) -> flexio_status;
                /// Destroys an outbox.
                [Flexio] fn flexio_outbox_destroy(outbox: *mut flexio_outbox) -> flexio_status;
                /// Its number.
                [Flexio] fn flexio_outbox_get_id(outbox: *mut flexio_outbox) -> u32;
                /// Its UAR, borrowed.
                [Flexio] fn flexio_outbox_get_uar(outbox: *mut flexio_outbox) -> *mut flexio_uar;
                /// Makes a UAR.
                [Flexio] fn flexio_uar_create(process: *mut flexio_process, out: *mut *mut flexio_uar) -> flexio_status;
                /// Destroys a UAR that was created or extended.
                [Flexio] fn flexio_uar_destroy(uar: *mut flexio_uar) -> flexio_status;
                /// Its number.
                [Flexio] fn flexio_uar_get_id(uar: *mut flexio_uar) -> u32;
                /// Extends a physical function's UAR to another function.
                [Flexio] fn flexio_uar_extend(
                    uar: *mut flexio_uar, context: *mut ibv_context, out: *mut *mut flexio_uar
                ) -> flexio_status;
                /// The number by which the device names that other function.
                [Flexio] fn flexio_uar_get_extended_id(uar: *mut flexio_uar) -> u32;

                /// Lists the devices, ending with null.
                [Ibverbs "IBVERBS_1.1"] fn ibv_get_device_list(count: *mut c_int) -> *mut *mut ibv_device;
                /// Frees that list. Open devices stay valid.
                [Ibverbs "IBVERBS_1.1"] fn ibv_free_device_list(list: *mut *mut ibv_device) -> ();
                /// A name such as `mlx5_0`, borrowed.
                [Ibverbs "IBVERBS_1.1"] fn ibv_get_device_name(device: *mut ibv_device) -> *const c_char;
                /// Opens a device, silently without DevX if that is refused.
                [Ibverbs "IBVERBS_1.1"] fn ibv_open_device(device: *mut ibv_device) -> *mut ibv_context;
                /// Closes a device.
                [Ibverbs "IBVERBS_1.1"] fn ibv_close_device(context: *mut ibv_context) -> c_int;
                /// Makes a protection domain.
                [Ibverbs "IBVERBS_1.1"] fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd;
                /// Destroys a protection domain.
                [Ibverbs "IBVERBS_1.1"] fn ibv_dealloc_pd(pd: *mut ibv_pd) -> c_int;
                /// Registers host memory. Takes only the flags below bit 20.
                [Ibverbs "IBVERBS_1.1"] fn ibv_reg_mr(
                    pd: *mut ibv_pd, address: *mut c_void, size: usize, access: c_int
                ) -> *mut ibv_mr;
                /// Registers host memory with any flags; `iova` is normally the address.
                [Ibverbs "IBVERBS_1.8"] fn ibv_reg_mr_iova2(
                    pd: *mut ibv_pd, address: *mut c_void, size: usize, iova: u64, access: c_uint
                ) -> *mut ibv_mr;
                /// Ends a registration.
                [Ibverbs "IBVERBS_1.1"] fn ibv_dereg_mr(mr: *mut ibv_mr) -> c_int;
                /// The state of a port; the first is 1. Pass a zeroed, padded struct.
                [Ibverbs "IBVERBS_1.1"] fn ibv_query_port(
                    context: *mut ibv_context, port: u8, out: *mut ibv_port_attr
                ) -> c_int;
                /// An address of a port.
                [Ibverbs "IBVERBS_1.1"] fn ibv_query_gid(
                    context: *mut ibv_context, port: u8, index: c_int, out: *mut ibv_gid
                ) -> c_int;
                /// An address of a port, with its type.
                [Ibverbs "IBVERBS_1.11"] fn _ibv_query_gid_ex(
                    context: *mut ibv_context, port: u32, index: u32, out: *mut ibv_gid_entry, flags: u32,
                    entry_size: usize
                ) -> c_int;
                /// Writes the six bytes of the next hop's MAC address. It blocks while the neighbour is
                /// asked. `vlan` may be null.
                [Ibverbs "IBVERBS_1.1"] fn ibv_resolve_eth_l2_from_gid(
                    context: *mut ibv_context, path: *mut ibv_ah_attr, mac: *mut u8, vlan: *mut u16
                ) -> c_int;

                /// Opens a device, and fails if DevX is asked for and refused.
                [Mlx5 "MLX5_1.7"] fn mlx5dv_open_device(
                    device: *mut ibv_device, attr: *mut mlx5dv_context_attr
                ) -> *mut ibv_context;
                /// Allocates a DevX UAR of an `MLX5DV_UAR_ALLOC_TYPE_`.
                [Mlx5 "MLX5_1.7"] fn mlx5dv_devx_alloc_uar(
                    context: *mut ibv_context, flags: u32
                ) -> *mut mlx5dv_devx_uar;
                /// Frees a DevX UAR.
                [Mlx5 "MLX5_1.7"] fn mlx5dv_devx_free_uar(uar: *mut mlx5dv_devx_uar) -> ();
                /// Runs a firmware command that makes no object. Like the next four, it leaves the firmware's
                /// status in byte 0 of the output, and its syndrome in bytes 4 to 7.
                [Mlx5 "MLX5_1.7"] fn mlx5dv_devx_general_cmd(
                    context: *mut ibv_context, input: *const c_void, input_len: usize,
                    output: *mut c_void, output_len: usize
                ) -> c_int;
                /// Runs a firmware command that makes an object.
                [Mlx5 "MLX5_1.7"] fn mlx5dv_devx_obj_create(
                    context: *mut ibv_context, input: *const c_void, input_len: usize,
                    output: *mut c_void, output_len: usize
                ) -> *mut mlx5dv_devx_obj;
                /// Changes an object. The command must hold the object's own number.
                [Mlx5 "MLX5_1.7"] fn mlx5dv_devx_obj_modify(
                    object: *mut mlx5dv_devx_obj, input: *const c_void, input_len: usize,
                    output: *mut c_void, output_len: usize
                ) -> c_int;
                /// Reads an object, likewise.
                [Mlx5 "MLX5_1.7"] fn mlx5dv_devx_obj_query(
                    object: *mut mlx5dv_devx_obj, input: *const c_void, input_len: usize,
                    output: *mut c_void, output_len: usize
                ) -> c_int;
                /// Destroys an object, after those that name it.
                [Mlx5 "MLX5_1.7"] fn mlx5dv_devx_obj_destroy(object: *mut mlx5dv_devx_obj) -> c_int;
                /// Makes a steering domain, on an Ethernet port.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_domain_create(
                    context: *mut ibv_context, kind: mlx5dv_dr_domain_type
                ) -> *mut mlx5dv_dr_domain;
                /// Destroys a domain, after its tables.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_domain_destroy(domain: *mut mlx5dv_dr_domain) -> c_int;
                /// Waits until changes have taken effect.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_domain_sync(domain: *mut mlx5dv_dr_domain, flags: u32) -> c_int;
                /// Makes a table. Level 0 is the root; others need software steering.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_table_create(
                    domain: *mut mlx5dv_dr_domain, level: u32
                ) -> *mut mlx5dv_dr_table;
                /// Destroys a table, after its matchers and the actions that name it.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_table_destroy(table: *mut mlx5dv_dr_table) -> c_int;
                /// Makes a matcher. The lowest priority is tried first; the root takes 0 to 15.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_matcher_create(
                    table: *mut mlx5dv_dr_table, priority: u16, criteria: u8, mask: *mut mlx5dv_flow_match_parameters
                ) -> *mut mlx5dv_dr_matcher;
                /// Destroys a matcher, after its rules.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_matcher_destroy(matcher: *mut mlx5dv_dr_matcher) -> c_int;
                /// Makes a rule. No bit of `value` may lie outside the mask.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_rule_create(
                    matcher: *mut mlx5dv_dr_matcher, value: *mut mlx5dv_flow_match_parameters, count: usize,
                    actions: *mut *mut mlx5dv_dr_action
                ) -> *mut mlx5dv_dr_rule;
                /// Destroys a rule.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_rule_destroy(rule: *mut mlx5dv_dr_rule) -> c_int;
                /// Sends frames to a receive queue, whose TIR it borrows.
                [Mlx5 "MLX5_1.15"] fn mlx5dv_dr_action_create_dest_devx_tir(
                    tir: *mut mlx5dv_devx_obj
                ) -> *mut mlx5dv_dr_action;
                /// Sends frames on to a table other than the root.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_action_create_dest_table(
                    table: *mut mlx5dv_dr_table
                ) -> *mut mlx5dv_dr_action;
                /// Sends frames to a port of the switch; not from a root table.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_action_create_dest_vport(
                    domain: *mut mlx5dv_dr_domain, vport: u32
                ) -> *mut mlx5dv_dr_action;
                /// Drops frames.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_action_create_drop() -> *mut mlx5dv_dr_action;
                /// Sets the 24-bit flow tag. List it before the destination.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_action_create_tag(tag: u32) -> *mut mlx5dv_dr_action;
                /// Counts frames in a DevX flow counter. List it before the destination.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_action_create_flow_counter(
                    counter: *mut mlx5dv_devx_obj, index: u32
                ) -> *mut mlx5dv_dr_action;
                /// Ends the search, and does what the domain does when no rule matches.
                [Mlx5 "MLX5_1.14"] fn mlx5dv_dr_action_create_default_miss() -> *mut mlx5dv_dr_action;
                /// Destroys an action, after its rules.
                [Mlx5 "MLX5_1.10"] fn mlx5dv_dr_action_destroy(action: *mut mlx5dv_dr_action) -> c_int;
                /// Writes a domain as text. The errno may come back negated.
                [Mlx5 "MLX5_1.12"] fn mlx5dv_dump_dr_domain(file: *mut FILE, domain: *mut mlx5dv_dr_domain) -> c_int;
                /// Writes a table as text. The errno may come back negated.
                [Mlx5 "MLX5_1.12"] fn mlx5dv_dump_dr_table(file: *mut FILE, table: *mut mlx5dv_dr_table) -> c_int;
                /// Writes a matcher as text. The errno may come back negated.
                [Mlx5 "MLX5_1.12"] fn mlx5dv_dump_dr_matcher(file: *mut FILE, matcher: *mut mlx5dv_dr_matcher) -> c_int;
                /// Writes a rule as text. The errno may come back negated.
                [Mlx5 "MLX5_1.12"] fn mlx5dv_dump_dr_rule(file: *mut FILE, rule: *mut mlx5dv_dr_rule) -> c_int;
            }
            optional {
                /// Never call it: its address is the key under which an image's RPC entry is registered. No header
                /// promises it.
                [Flexio] fn flexio_hw_rpc() -> ();
                /// Registers the entry points of NVIDIA's device library, as the stubs that `dpacc` makes do. No
                /// header promises it.
                [Flexio] fn _dpacc_lib_libflexio_dev_register_all(app: *mut flexio_app) -> ();

                /// Has what the device prints written to `file`. `thread` may be null. The SDK calls neither the
                /// functions of streams nor those of command queues, so a library may lack them.
                [Flexio] fn flexio_msg_stream_create(
                    process: *mut flexio_process, attr: *mut flexio_msg_stream_attr, file: *mut FILE,
                    thread: *mut pthread_t, out: *mut *mut flexio_msg_stream
                ) -> flexio_status;
                /// Destroys a stream, after the event handlers of its process.
                [Flexio] fn flexio_msg_stream_destroy(stream: *mut flexio_msg_stream) -> flexio_status;
                /// Writes out what an asynchronous stream holds.
                [Flexio] fn flexio_msg_stream_flush(stream: *mut flexio_msg_stream) -> flexio_status;
                /// The number by which the device names it, or -1. The first is 0, the default stream.
                [Flexio] fn flexio_msg_stream_get_id(stream: *mut flexio_msg_stream) -> c_int;
                /// Has the device drop the messages above `level`.
                [Flexio] fn flexio_msg_stream_level_set(
                    stream: *mut flexio_msg_stream, level: flexio_msg_dev_level
                ) -> flexio_status;
                /// Deprecated: creates the default stream.
                [Flexio] fn flexio_log_dev_init(
                    process: *mut flexio_process, attr: *mut flexio_msg_stream_attr, file: *mut FILE,
                    thread: *mut pthread_t
                ) -> flexio_status;
                /// Deprecated: flushes the default stream.
                [Flexio] fn flexio_log_dev_flush(process: *mut flexio_process) -> flexio_status;
                /// Deprecated: destroys the default stream.
                [Flexio] fn flexio_log_dev_destroy(process: *mut flexio_process) -> flexio_status;

                /// Makes a queue of calls that run in the background.
                [Flexio] fn flexio_cmdq_create(
                    process: *mut flexio_process, attr: *mut flexio_cmdq_attr, out: *mut *mut flexio_cmdq
                ) -> flexio_status;
                /// Queues a call with one argument and no result.
                [Flexio] fn flexio_cmdq_task_add(
                    queue: *mut flexio_cmdq, key: *mut flexio_func_t, arg: u64
                ) -> flexio_status;
                /// Starts a queue that was created pending.
                [Flexio] fn flexio_cmdq_state_running(queue: *mut flexio_cmdq) -> flexio_status;
                /// 1 once every task has finished.
                [Flexio] fn flexio_cmdq_is_empty(queue: *mut flexio_cmdq) -> c_int;
                /// Destroys a queue.
                [Flexio] fn flexio_cmdq_destroy(queue: *mut flexio_cmdq) -> flexio_status;

                /// How many seconds a thread may run without yielding. Not in FlexIO 25.01.
                [Flexio] fn flexio_process_thread_cont_run_time_max_get(process: *mut flexio_process) -> c_uint;
                /// Parses the entry `key` of a resources file. This and the six below are not in FlexIO 25.01.
                [Flexio] fn flexio_resources_create(
                    key: *const c_char, yaml: *const c_void, size: usize, out: *mut *mut flexio_resources
                ) -> flexio_status;
                /// Frees the result.
                [Flexio] fn flexio_resources_destroy(resources: *mut flexio_resources) -> flexio_status;
                /// The app's name, borrowed, or null.
                [Flexio] fn flexio_resources_get_app_name(resources: *mut flexio_resources) -> *const c_char;
                /// The execution units, borrowed, or null.
                [Flexio] fn flexio_resources_get_eus(resources: *mut flexio_resources) -> *const u32;
                /// Their number, or -1.
                [Flexio] fn flexio_resources_get_eus_num(resources: *mut flexio_resources) -> c_int;
                /// The groups of execution units, borrowed, or null.
                [Flexio] fn flexio_resources_get_eugs(resources: *mut flexio_resources) -> *const u32;
                /// Their number, or -1.
                [Flexio] fn flexio_resources_get_eugs_num(resources: *mut flexio_resources) -> c_int;

                /// Registers part of a dma-buf, which WQEs then address from `iova`. The result's `addr` holds
                /// `offset`, and is no pointer. From rdma-core 34.
                [Ibverbs "IBVERBS_1.12"] fn ibv_reg_dmabuf_mr(
                    pd: *mut ibv_pd, offset: u64, size: usize, iova: u64, fd: c_int, access: c_int
                ) -> *mut ibv_mr;

                /// Makes a channel for events. Like all of librdmacm, it is absent if that
                /// [did not load](Self::rdmacm_error), and fails with null or -1 and `errno`.
                [Rdmacm "RDMACM_1.0"] fn rdma_create_event_channel() -> *mut rdma_event_channel;
                /// Destroys a channel, after its identifiers.
                [Rdmacm "RDMACM_1.0"] fn rdma_destroy_event_channel(channel: *mut rdma_event_channel) -> ();
                /// Takes the next event. It blocks unless the channel's descriptor is non-blocking.
                [Rdmacm "RDMACM_1.0"] fn rdma_get_cm_event(
                    channel: *mut rdma_event_channel, out: *mut *mut rdma_cm_event
                ) -> c_int;
                /// Frees an event and its private data.
                [Rdmacm "RDMACM_1.0"] fn rdma_ack_cm_event(event: *mut rdma_cm_event) -> c_int;
                /// Makes an identifier.
                [Rdmacm "RDMACM_1.0"] fn rdma_create_id(
                    channel: *mut rdma_event_channel, out: *mut *mut rdma_cm_id, context: *mut c_void,
                    space: rdma_port_space
                ) -> c_int;
                /// Destroys an identifier. It blocks until all its events are acknowledged.
                [Rdmacm "RDMACM_1.0"] fn rdma_destroy_id(id: *mut rdma_cm_id) -> c_int;
                /// Gives an identifier its own address; port 0 takes any that is free.
                [Rdmacm "RDMACM_1.0"] fn rdma_bind_addr(id: *mut rdma_cm_id, address: *mut sockaddr) -> c_int;
                /// Its own port, big-endian.
                [Rdmacm "RDMACM_1.0"] fn rdma_get_src_port(id: *mut rdma_cm_id) -> u16;
                /// Starts to take requests.
                [Rdmacm "RDMACM_1.0"] fn rdma_listen(id: *mut rdma_cm_id, backlog: c_int) -> c_int;
                /// Finds the device that leads to `destination`, and answers with an event. `source` may be null.
                [Rdmacm "RDMACM_1.0"] fn rdma_resolve_addr(
                    id: *mut rdma_cm_id, source: *mut sockaddr, destination: *mut sockaddr, timeout_ms: c_int
                ) -> c_int;
                /// Finds the path, and answers with an event.
                [Rdmacm "RDMACM_1.0"] fn rdma_resolve_route(id: *mut rdma_cm_id, timeout_ms: c_int) -> c_int;
                /// Asks for a connection, with up to 56 private bytes.
                [Rdmacm "RDMACM_1.0"] fn rdma_connect(id: *mut rdma_cm_id, ours: *mut rdma_conn_param) -> c_int;
                /// Accepts a request, with up to 196.
                [Rdmacm "RDMACM_1.0"] fn rdma_accept(id: *mut rdma_cm_id, ours: *mut rdma_conn_param) -> c_int;
                /// Refuses a request or a response, with up to 148.
                [Rdmacm "RDMACM_1.0"] fn rdma_reject(id: *mut rdma_cm_id, data: *const c_void, len: u8) -> c_int;
                /// Fills in what a queue pair needs to enter `attr.qp_state`.
                [Rdmacm "RDMACM_1.2"] fn rdma_init_qp_attr(
                    id: *mut rdma_cm_id, attr: *mut ibv_qp_attr, mask: *mut c_int
                ) -> c_int;
                /// Confirms a response.
                [Rdmacm "RDMACM_1.2"] fn rdma_establish(id: *mut rdma_cm_id) -> c_int;
                /// Ends a connection, or answers a peer that has. It leaves our queue pair alone.
                [Rdmacm "RDMACM_1.0"] fn rdma_disconnect(id: *mut rdma_cm_id) -> c_int;

                /// Exports a DevX UAR as a new dma-buf descriptor, or gives -1. From rdma-core 62.
                [Mlx5 "MLX5_1.26"] fn mlx5dv_devx_uar_export_dmabuf_fd(uar: *mut mlx5dv_devx_uar) -> c_int;
                /// What C's inline `mlx5dv_get_export_sizes` calls. From rdma-core 63.
                [Mlx5 "MLX5_1.27"] fn _mlx5dv_get_export_sizes(out: *mut mlx5dv_export_sizes, size: usize) -> ();
            }
            variadic {
                /// Runs an RPC and waits about six seconds for it. The other arguments go to its pack function.
                [Flexio] fn flexio_process_call(
                    process: *mut flexio_process, key: *mut flexio_func_t, result: *mut u64
                ) -> flexio_status;
            }
        }
    };
}
