/* Functions that calls.cpp calls. */

#define FLEXIO_DEV_VER_USED FLEXIO_DEV_VER(25, 10, 0)
#include <libflexio-dev/flexio_dev.h>
#include <libflexio-dev/flexio_dev_debug.h>
#include <libflexio-dev/flexio_dev_queue_access.h>
#include <stdbool.h>
#include <stddef.h>

#pragma clang diagnostic ignored "-Wmissing-prototypes"

size_t exercise_libc(char *start);

static struct spinlock_s lock;
static uint64_t total;

__dpa_rpc__ uint64_t add(uint64_t first, uint64_t second)
{
	flexio_dev_print("%lu + %lu = %lu\n", first, second, first + second);
	return first + second;
}

__dpa_rpc__ uint64_t widths(int8_t a, uint16_t b, uint32_t c, int d, enum cq_ce_mode e, void *f, bool g, uint64_t h)
{
	return flexio_dev_print("%ld %lu %d %ld %d %p %d %#lx %f\n", (long)a, (unsigned long)b, c == 0xfffffffe, (long)d,
				e, f, g, h, 0.5);
}

__dpa_rpc__ uint64_t at_each_level(int stream)
{
	flexio_dev_msg(stream, FLEXIO_MSG_DEV_NO_PRINT, "never\n");
	flexio_dev_msg_err(stream, "error\n");
	flexio_dev_msg_info(stream, "info\n");
	flexio_dev_msg_dbg(stream, "debug\n");
	return 0;
}

/* More lines than the stream's queue has entries, and then one that is too long. */
__dpa_rpc__ uint64_t chatter(void)
{
	for (int i = 0; i < 200; i++)
		flexio_dev_print("line %d\n", i);
	flexio_dev_print("%-600s", "cut");
	return flexio_dev_print("\n");
}

__dpa_rpc__ uint64_t copy_libc_notes(uint32_t key, uint64_t host)
{
	static char notes[1 << 16];
	size_t size = exercise_libc(notes);

	flexio_dev_window_mkey_config(FLEXIO_DEV_WINDOW_ENTITY_0, key);
	return flexio_dev_window_copy_to_host(FLEXIO_DEV_WINDOW_ENTITY_0, host, notes, size) ? 0 : size;
}

__dpa_global__ void add_to_total(uint64_t amount)
{
	spin_lock(&lock);
	total += amount;
	spin_unlock(&lock);
}

__dpa_rpc__ uint64_t read_total(void)
{
	spin_lock(&lock);
	uint64_t seen = total;
	spin_unlock(&lock);
	return seen;
}

/* It is continuable, so its count and its window outlast each activation. */
__dpa_global__ void worker(uint64_t key)
{
	struct flexio_dev_thread_ctx *context;
	uint64_t *host;

	flexio_dev_get_thread_ctx(&context);
	flexio_dev_window_mkey_config(FLEXIO_DEV_WINDOW_ENTITY_0, key);
	flexio_dev_window_ptr_acquire(FLEXIO_DEV_WINDOW_ENTITY_0, flexio_dev_get_thread_local_storage(context),
				      (flexio_uintptr_t *)&host);
	for (int i = 1; i <= 3; i++) {
		flexio_dev_yield_and_retrigger();
		flexio_dev_print("%s in round %d\n", flexio_dev_get_current_thread_name(), i);
		host[i] = 100 * i;
	}
	host[0] = flexio_dev_get_thread_id(context);
	__dpa_thread_window_writeback();
	add_to_total(1000);
	flexio_dev_thread_finish();
}

__dpa_rpc__ uint64_t wake(uint32_t cq)
{
	flexio_dev_msix_send(cq);
	return 0;
}

__dpa_rpc__ uint64_t read_word(volatile uint64_t *address)
{
	return *address;
}
