/* What a device library supplies: copying, and the entry point of calls from the host. */

#include "dpa.h"

u64 data_is_never_empty = 1;

void *memcpy(void *to, const void *from, unsigned long size)
{
	unsigned long done = 0;

	if (((u64)to | (u64)from) % 8 == 0)
		for (; done + 8 <= size; done += 8)
			*(u64 *)(to + done) = *(u64 *)(from + done);
	for (; done < size; done++)
		*(u8 *)(to + done) = *(u8 *)(from + done);
	return to;
}

void *memset(void *to, int byte, unsigned long size)
{
	while (size--)
		((volatile u8 *)to)[size] = byte;
	return to;
}

struct request {
	u32 reply_key, window_id;
	u64 reply_address;
	u64 (*unpack)(void *arguments, void *function);
	u64 unused;
	void *function;
	u64 arguments[];
};

/* As NVIDIA's does, it sleeps with the reply still in the window's cache. */
void flexio_hw_rpc(struct request *request)
{
	u64 result = request->unpack(request->arguments, request->function);

	fence("o,o");
	system_call(3, request->window_id, 0);
	volatile u64 *reply = open_window(0, request->reply_key, request->reply_address);
	reply[1] = result;
	reply[0] = 1;
	reschedule();
}

u64 unpack(u64 *arguments, u64 (*function)(u64, u64))
{
	return function(arguments[0], arguments[1]);
}
