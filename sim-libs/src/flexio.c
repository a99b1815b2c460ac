/* The part of libflexio.so that build.rs does not generate. */

#include <stdarg.h>
#include <stdint.h>

int dpasim_call(void *process, void *key, uint64_t *result, va_list *arguments);

int flexio_process_call(void *process, void *key, uint64_t *result, ...)
{
	va_list arguments;

	va_start(arguments, result);
	int status = dpasim_call(process, key, result, &arguments);
	va_end(arguments);
	return status;
}

/* Their addresses are the keys under which a program may register these entry points by hand. */
void flexio_dev_event_handler_wrapper(void) {}
void flexio_hw_async_rpc_dispatcher(void) {}
void flexio_hw_async_rpc_worker(void) {}
void rpc_msg_stream_cfg(void) {}
void rpc_msg_stream_close(void) {}
void msg_stream_level_set(void) {}
