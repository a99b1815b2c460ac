/* The device's half of message streams and of continuable handlers, and programs that use them. */

#include "dpa.h"

#define UNPACK(file, name) \
	u64 _dpacc_flexio_dev_arg_unpack_##file##_##name(u64 *arguments, u64 (*function)(u64)) \
	{ \
		return function(*arguments); \
	}

UNPACK(flexio_dev_entry_point, flexio_hw_rpc)
UNPACK(flexio_dev_entry_point, flexio_dev_event_handler_wrapper)
UNPACK(flexio_dev_msg, rpc_msg_stream_cfg)
UNPACK(flexio_dev_msg, rpc_msg_stream_close)
UNPACK(flexio_dev_msg, msg_stream_level_set)

struct metadata {
	u32 device_id, thread_id, choices[5], activation_id;
	u64 unused[4];
	u64 *yield_area;
};

struct stream {
	u32 qp_number, cq_number, key, device_id;
	u8 log_sq_depth, log_cq_depth, log_chunk, mode, unused[5], id, level, transport;
	u64 host_address;
	struct {
		u32 control[4];
		struct flexio_dev_wqe_mem_ptr_send_data_seg data[3];
	} *sq;
	char *chunks;
	volatile u32 *cq_record;
	struct flexio_dev_cqe64 *cq;
	struct { u32 lock, sent, completed; } *state;
	u64 *scratch[4], host_queue;
};

_Static_assert(sizeof(struct metadata) == 72 && sizeof(struct stream) == 120, "libflexio's layouts");

enum { INFO = 4 };

static struct stream *streams[255];

u64 rpc_msg_stream_cfg(struct stream *stream)
{
	streams[stream->id] = stream;
	fence("w,w");
	return stream->mode | stream->transport | stream->scratch[0][6] | stream->scratch[1][1023] |
	       stream->scratch[2][9];
}

u64 rpc_msg_stream_close(u64 id)
{
	streams[id] = 0;
	return 0;
}

u64 msg_stream_level_set(u64 both)
{
	streams[both & 0xff]->level = both >> 8;
	return 0;
}

static void make_room(struct stream *stream)
{
	u32 done = stream->state->completed;
	struct flexio_dev_cqe64 *cqe = &stream->cq[done % (1 << stream->log_cq_depth)];

	if (stream->state->sent - done < 1 << stream->log_sq_depth)
		return;
	while ((cqe->op_own & 1) != (done >> stream->log_cq_depth & 1))
		;
	fence("r,r");
	if (cqe->op_own >> 4 || be16_to_cpu(cqe->wqe_counter) != (u16)done)
		system_call(4, 0x40, 0);
	*stream->cq_record = cpu_to_be32(stream->state->completed = done + 1);
}

/* Sends a line of three digits, in a message of `size` bytes. */
static void print(u8 id, u8 level, u32 number, u32 size)
{
	struct stream *stream = streams[id];

	if (!stream || level > stream->level)
		return;
	while (__atomic_exchange_n(&stream->state->lock, 1, __ATOMIC_ACQUIRE))
		;
	make_room(stream);
	u32 index = stream->state->sent++, slot = index % (1 << stream->log_sq_depth);
	char *text = stream->chunks + (slot << stream->log_chunk);
	char line[] = { '0' + number / 100, '0' + number / 10 % 10, '0' + number % 10, '\n', 0 };
	u32 control[] = { cpu_to_be32((u16)index << 8 | 0x0a), cpu_to_be32(stream->qp_number << 8 | 2),
			  cpu_to_be32(8), 0 };

	memcpy(text, line, sizeof(line));
	memcpy(stream->sq[slot].control, control, sizeof(control));
	stream->sq[slot].data[0] = data_segment(stream->key, text, size);
	fence("w,w");
	__dpa_outbox_write(__DPA_SXD_DB, stream->qp_number, (u16)(index + 1));
	__atomic_store_n(&stream->state->lock, 0, __ATOMIC_RELEASE);
}

u64 print_at_each_level(u64 id)
{
	for (int level = 1; level <= 5; level++)
		print(id, level, level, 5);
	return 0;
}

u64 print_number(u64 number)
{
	print(0, INFO, number, 5);
	return 0;
}

u64 print_with_size(u64 size)
{
	print(0, INFO, 7, size);
	return 0;
}

u64 print_and_die(u64 number)
{
	print(0, INFO, number, 5);
	return *(volatile u64 *)8;
}

/* It takes a millisecond, which is longer than any call of the host waits for it. */
u64 print_later(u64 number)
{
	for (volatile int i = 0; i < 4000; i++)
		;
	return print_number(number);
}

u64 thread_ids(void)
{
	struct metadata *own = (void *)context()->metadata_parameter;

	return (u64)own->activation_id << 32 | own->thread_id;
}

/* Counts itself, and returns only once three run at the same time. */
u64 meet(volatile u64 *counts)
{
	__atomic_fetch_add(&counts[0], 1, __ATOMIC_SEQ_CST);
	while (counts[0] < 3)
		;
	__atomic_fetch_or(&counts[1], 1ul << thread_ids(), __ATOMIC_SEQ_CST);
	fence("w,w");
	return 0;
}

/* The yield area holds a flag, and then the only two registers that `count_wakes` needs. */
__asm__(".text\n.globl flexio_dev_event_handler_wrapper\n"
	"flexio_dev_event_handler_wrapper:\n"
	"ld t0, 32(tp); ld t0, 64(t0); lbu t1, 0(t0); bnez t1, 1f\n"
	"ld sp, 0(a0); ld t1, 8(a0); ld a0, 16(a0); jr t1\n"
	"1: sb zero, 0(t0); ld sp, 8(t0); ld ra, 16(t0); ret\n"
	"yield:\n"
	"ld t0, 32(tp); ld t0, 64(t0); li t1, 1; sb t1, 0(t0); sd sp, 8(t0); sd ra, 16(t0)\n"
	"li a0, 0; li a7, 0; ecall\n"
	".globl count_wakes\n"
	"count_wakes:\n"
	"addi sp, sp, -16; sd a0, 0(sp); sd zero, 8(sp)\n"
	"2: ld t0, 0(sp); ld t1, 8(sp); addi t1, t1, 1; sd t1, 8(sp); sd t1, 0(t0); fence w,w\n"
	"call yield; j 2b\n");

void outgrow_stack(void)
{
	char large[16384];

	__asm__ volatile("" : : "r"(large) : "memory");
	finish();
}

u64 complete_emptily(u64 cq_number)
{
	__dpa_outbox_write(__DPA_RXT_DB, 0, cq_number);
	return 0;
}

void only_consume(struct rig *rig)
{
	while (peek(rig, &rig->rx))
		consume(&rig->rx);
	arm_and_sleep(rig);
}
