/* Sends each frame back with its MAC addresses swapped, one at a time, and counts them. */

#include "echo.h"

#define fence(sets) __asm__ volatile("fence " sets ::: "memory")
#define be32 __builtin_bswap32

enum { STATUS = 0, CQ_DOORBELL = 0x100 / 8, SEND_DOORBELL = 0x1c0 / 8 };
enum { OPCODE_SEND = 0x0a, SEGMENTS = 3, ALWAYS_COMPLETE = 8 };

struct context {
	uint64_t ids;
	volatile uint64_t *outbox;
	uint64_t unused, window_config;
	uint8_t unused_2[16], window_msbs, window_log_size;
};

struct request {
	uint32_t reply_key, window;
	uint64_t reply_address;
	uint64_t (*unpack)(uint64_t *arguments, void *function);
	uint64_t unused;
	void *function;
	uint64_t arguments[];
};

static struct context *context(void)
{
	struct context *context;
	__asm__("mv %0, tp" : "=r"(context));
	return context;
}

static _Noreturn void reschedule(void)
{
	__asm__ volatile("li a0, 0; li a7, 0; ecall" ::: "memory");
	__builtin_unreachable();
}

static void ring(int doorbell, uint32_t high, uint32_t low)
{
	fence("w,w");
	while (context()->outbox[STATUS] & 1)
		;
	context()->outbox[doorbell] = (uint64_t)high << 32 | low;
}

static int is_ready(struct cqe *ring, uint64_t index)
{
	return (ring[index % DEPTH].op_own & 1) == (index / DEPTH & 1);
}

void echo(struct echo *state)
{
	while (is_ready(state->receive_cq, state->frames)) {
		uint64_t index = state->frames++, slot = index % DEPTH;
		uint8_t *frame = state->buffers[slot];
		struct send_wqe *wqe = &state->sq[slot];

		fence("r,r");
		for (int i = 0; i < 6; i++) {
			uint8_t byte = frame[i];
			frame[i] = frame[6 + i];
			frame[6 + i] = byte;
		}
		wqe->control[0] = be32((uint16_t)index << 8 | OPCODE_SEND);
		wqe->control[1] = be32(state->sq_number << 8 | SEGMENTS);
		wqe->control[2] = be32(ALWAYS_COMPLETE);
		wqe->data.length = state->receive_cq[slot].byte_count;
		wqe->data.key = state->rq[slot].key;
		wqe->data.address = state->rq[slot].address;
		ring(SEND_DOORBELL, state->sq_number, (uint16_t)(index + 1));

		/* The buffer is the NIC's until the send has completed. */
		while (!is_ready(state->send_cq, index))
			;
		fence("r,r");
		state->send_cq_record.counter = be32((index + 1) & 0xffffff);
		state->receive_cq_record.counter = be32((index + 1) & 0xffffff);
		fence("w,w");
		state->rq_record.counter = be32((uint16_t)(index + 1 + DEPTH));
	}
	ring(CQ_DOORBELL, state->frames & 0xffffff, state->receive_cq_number);
	reschedule();
}

uint64_t count_frames(struct echo *state)
{
	return state->frames;
}

uint64_t unpack_pointer(uint64_t *arguments, void *function)
{
	return ((uint64_t(*)(uint64_t))function)(arguments[0]);
}

/* Where each call from the host starts. The reply goes through the default window. */
void flexio_hw_rpc(struct request *request)
{
	uint64_t result = request->unpack(request->arguments, request->function);
	uint8_t bits = context()->window_log_size;
	uint64_t offset = request->reply_address & ((1ul << bits) - 1);
	volatile uint64_t *reply = (uint64_t *)((uint64_t)context()->window_msbs << bits | offset);

	fence("io,io");
	*(volatile uint32_t *)context()->window_config = request->reply_key;
	fence("o,o");
	reply[1] = result;
	fence("o,o");
	reply[0] = 1;
	fence("o,o");
	reschedule();
}

/* libflexio wants this name to exist, and never calls it. */
void _dpacc_flexio_dev_arg_unpack_flexio_dev_entry_point_flexio_hw_rpc(void)
{
}
