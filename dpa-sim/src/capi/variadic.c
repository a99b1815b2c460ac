/* flexio_process_call is variadic, and a pack function takes a va_list. Rust has neither. */

#include <stdarg.h>
#include <stdint.h>

int dpa_sim_call_with(void *process, void *key, uint64_t *result, va_list *arguments);

int dpa_sim_process_call(void *process, void *key, uint64_t *result, ...)
{
	va_list arguments;

	va_start(arguments, result);
	int status = dpa_sim_call_with(process, key, result, &arguments);
	va_end(arguments);
	return status;
}

void dpa_sim_pack(void (*pack)(void *, va_list), void *buffer, va_list *arguments)
{
	pack(buffer, *arguments);
}
