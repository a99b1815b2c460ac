/* The part of libflexio.so that build.rs does not generate. */

#include <stdarg.h>
#include <stdint.h>

void dpasim_refuse(const char *function);
int dpasim_call(void *process, void *key, uint64_t *result, va_list *arguments);
unsigned dpasim_run_time_max(void *process);
int dpasim_flexio_func_pup_register(void *app, void *name, void *unpack_name, void *key,
				    uint64_t argbuf_size, void *pack);

int flexio_process_call(void *process, void *key, uint64_t *result, ...)
{
	va_list arguments;

	va_start(arguments, result);
	int status = dpasim_call(process, key, result, &arguments);
	va_end(arguments);
	return status;
}

unsigned flexio_process_thread_cont_run_time_max_get(void *process)
{
	return dpasim_run_time_max(process);
}

/* Its address is the key under which a program registers its RPC entry point. */
void flexio_hw_rpc(void)
{
}

/* What the stubs that dpacc generates call. The other entry points serve features that we lack. */
void _dpacc_lib_libflexio_dev_register_all(void *app)
{
	dpasim_flexio_func_pup_register(app, "flexio_hw_rpc",
					"_dpacc_flexio_dev_arg_unpack_flexio_dev_entry_point_flexio_hw_rpc",
					(void *)flexio_hw_rpc, sizeof(uint64_t), 0);
}
