/* The reflector in C, tuned by hand, with nothing from device-rt. It does the same job with the
 * same checks: in place, one doorbell a batch, short frames dropped, errors fatal, and no buffer
 * reposted before its send has completed. Define COMPRESSED for a receive CQ with mini CQEs. */

#include <libflexio-dev/flexio_dev_queue_access.h>

#define unlikely(condition) __builtin_expect(!!(condition), 0)

enum { DEPTH = 256, CQ_DEPTH = 2 * DEPTH };
enum { RESCHEDULE = 0, RETRIGGER = 2, SIGNALLED = 8 };

/* A send WQE, in the widths that it is cheapest to write in. */
struct wqe {
	uint64_t control;
	uint8_t reserved[3], flags;
	uint32_t immediate;
	uint64_t ethernet[2];
	uint32_t length, key;
	uint64_t address, unused[2];
};

/* The host fills the first twelve words and zeroes the rest. */
struct context {
	struct flexio_dev_cqe64 *rx_cq, *tx_cq;
	volatile uint32_t *rx_cq_record, *tx_cq_record, *rq_record;
	struct wqe *sq;
	uint8_t *buffers;
	uint64_t stride, rx_cqn, tx_cqn, sqn, key;
	uint64_t taken, sent, completed, reaped, on_loan_from;
	uint64_t minis_left, minis[7];
	uint64_t taken_at[DEPTH];
};

static inline _Noreturn void final_call(uint64_t number, uint64_t argument)
{
	register uint64_t a0 __asm__("a0") = argument, a7 __asm__("a7") = number;
	__asm__ volatile("ecall" ::"r"(a0), "r"(a7) : "memory");
	__builtin_unreachable();
}

static inline int owned(const struct flexio_dev_cqe64 *ring, uint64_t counter)
{
	return (ring[counter % CQ_DEPTH].op_own & 1) == (counter / CQ_DEPTH & 1);
}

static inline int frame_ready(const struct context *c, uint64_t counter)
{
#ifdef COMPRESSED
	return c->minis_left || flexio_dev_comp_cqe_get_validity_byte(&c->rx_cq[counter % CQ_DEPTH]) == (uint8_t)(counter / CQ_DEPTH);
#else
	return owned(c->rx_cq, counter);
#endif
}

static inline void reap(struct context *c)
{
	while (c->completed != c->sent && owned(c->tx_cq, c->reaped)) {
		__dpa_thread_memory_fence(__DPA_R, __DPA_R);
		struct flexio_dev_cqe64 *cqe = &c->tx_cq[c->reaped++ % CQ_DEPTH];
		if (unlikely(cqe->op_own >> 4))
			final_call(4, 0x80);
		uint16_t index = be16_to_cpu(cqe->wqe_counter);
		c->completed += (uint16_t)(index + 1 - c->completed);
		c->on_loan_from = c->taken_at[index % DEPTH];
		c->sq[index % DEPTH].flags = 0;
		*c->tx_cq_record = cpu_to_be32(c->reaped & 0xffffff);
	}
}

/* Where the next frame is, and where its WQE goes. */
struct cursor {
	uint8_t *frame;
	struct wqe *wqe;
	uint64_t control, stride, step;
};

/* Keeps the compiler from rebuilding a constant, or adding a counter, in a tight loop. */
#define OPAQUE(value) __asm__("" : "+r"(value))

/* `length` is big-endian. */
static inline void reflect(struct cursor *at, uint32_t length)
{
	uint8_t *frame = at->frame;
	at->frame += at->stride;
	OPAQUE(at->frame);
	if (unlikely(be32_to_cpu(length) < 12))
		return;
	uint64_t first = *(uint64_t *)frame, second = *(uint32_t *)(frame + 8);
	*(uint64_t *)frame = first >> 48 | second << 16 | first << 48;
	*(uint32_t *)(frame + 8) = first >> 16;

	at->wqe->control = cpu_to_be64(at->control);
	at->wqe->length = length;
	at->wqe->address = cpu_to_be64((uint64_t)frame);
	at->wqe++;
	at->control += at->step;
}

/* Handles frames up to the end of either ring; the caller's last look finds the rest. Each send
 * holds a receive buffer and the rings are equally deep, so the send ring cannot overrun. */
static inline void receive(struct context *c)
{
	uint64_t taken = c->taken, sent = c->sent;
	uint64_t furthest = taken % DEPTH > sent % DEPTH ? taken % DEPTH : sent % DEPTH;
	struct flexio_dev_cqe64 *head = &c->rx_cq[taken % CQ_DEPTH], *stop = head + (DEPTH - furthest), *cqe = head, *end = head;
	struct wqe *first = &c->sq[sent % DEPTH];
	struct cursor at = {
		.frame = c->buffers + taken % DEPTH * c->stride,
		.wqe = first,
		.control = (sent & 0xffff) << 40 | (uint64_t)MLX5_CTRL_SEG_OPCODE_SEND << 32 | c->sqn << 8 | 3,
		.stride = c->stride,
		.step = 1ull << 40,
	};
	OPAQUE(at.step);
	OPAQUE(stop);
#ifdef COMPRESSED
	/* An array that a ring's end cut short is finished from its copy. */
	for (; c->minis_left && cqe != stop; end = ++cqe) {
		reflect(&at, c->minis[7 - c->minis_left--] >> 32);
		cqe->validity_iteration_count = taken / CQ_DEPTH;
	}
	uint8_t lap = taken / CQ_DEPTH;
	while (end < stop && flexio_dev_comp_cqe_get_validity_byte(end) == lap) {
		uint8_t op_own = end->op_own;
		end += (op_own & 0x0c) == 0x0c ? (op_own >> 4) + 1 : 1;
	}
	__dpa_thread_memory_fence(__DPA_R, __DPA_R);
	while (cqe < end && cqe != stop) {
		uint8_t op_own = cqe->op_own;
		if ((op_own & 0x0c) != 0x0c) {
			if (unlikely(op_own >> 4 != 2))
				final_call(4, 0x81);
			reflect(&at, cqe++->byte_cnt);
			continue;
		}
		uint64_t *mini = ((struct flexio_dev_mini_cqe64 *)cqe)->mini_cqe, *last = mini + (op_own >> 4) + 1;
		for (; unlikely(last - mini > stop - cqe); last--)
			c->minis[7 - ++c->minis_left] = last[-1];
		for (; mini != last; mini++, cqe++) {
			reflect(&at, ((uint32_t *)mini)[1]);
			cqe->validity_iteration_count = lap;
		}
	}
	__dpa_thread_memory_writeback();
#else
	uint8_t good = 0x20 | (taken / CQ_DEPTH & 1);
	while ((end->op_own & 0xfd) == good) {
		end++;
		OPAQUE(end);
		if (end == stop)
			break;
	}
	__dpa_thread_memory_fence(__DPA_R, __DPA_R);
	if (unlikely(cqe == end && frame_ready(c, taken) && cqe->op_own >> 4 != 2))
		final_call(4, 0x81);
	while (cqe != end) {
		reflect(&at, cqe++->byte_cnt);
		OPAQUE(cqe);
	}
#endif
	c->taken = taken + (cqe - head);
	c->sent = sent + (at.wqe - first);
}

__dpa_global__ _Noreturn void reflector(struct context *c)
{
	if (unlikely(!c->sent))
		for (int i = 0; i < DEPTH; i++)
			c->sq[i].key = cpu_to_be32(c->key);
	reap(c);
	uint64_t rung = c->sent;
	receive(c);

	uint64_t taken = c->taken, sent = c->sent;
	*c->rx_cq_record = cpu_to_be32(taken & 0xffffff);
	if (sent != rung) {
		c->sq[(sent - 1) % DEPTH].flags = SIGNALLED;
		c->taken_at[(sent - 1) % DEPTH] = taken;
	}
	if (sent == c->completed)
		c->on_loan_from = taken;
	uint64_t on_loan_from = c->on_loan_from;
	__dpa_thread_memory_writeback();
	if (sent != rung)
		*__dpa_outbox(__DPA_SXD_DB) = c->sqn << 32 | (uint16_t)sent;
	*c->rq_record = cpu_to_be32((uint16_t)(on_loan_from + DEPTH));
	__dpa_thread_memory_writeback();

	int short_of_buffers = taken - on_loan_from >= DEPTH / 2;
	*__dpa_outbox(__DPA_CQ_DB) = (taken & 0xffffff) << 32 | c->rx_cqn;
	if (unlikely(short_of_buffers))
		*__dpa_outbox(__DPA_CQ_DB) = (c->reaped & 0xffffff) << 32 | c->tx_cqn;
	__dpa_thread_system_fence();
	int more = frame_ready(c, taken) || (short_of_buffers && owned(c->tx_cq, c->reaped));
	final_call(0, more ? RETRIGGER : RESCHEDULE);
}
