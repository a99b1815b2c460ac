/* The reflector in C, tuned by hand, with nothing from device-rt. It does the same job with the
 * same checks: in place, one doorbell a batch, short frames dropped, errors fatal, and no buffer
 * reposted before its send has completed. Define COMPRESSED for a receive CQ with mini CQEs. */

#include <stdint.h>

#define FENCE(kind) __asm__ volatile("fence " kind ::: "memory")
#define be16 __builtin_bswap16
#define be32 __builtin_bswap32
#define be64 __builtin_bswap64
#define unlikely(condition) __builtin_expect(!!(condition), 0)

enum { DEPTH = 256, CQ_DEPTH = 2 * DEPTH };
enum { OUTBOX_ARM = 0x100 / 8, OUTBOX_SEND = 0x1c0 / 8 };
enum { RESCHEDULE = 0, RETRIGGER = 2, SIGNALLED = 8, OPCODE_SEND = 0x0a };

struct cqe {
	union {
		uint64_t minis[7];
		struct {
			uint32_t skipped[11], byte_count;
		};
	};
	uint32_t queue;
	uint16_t wqe_counter;
	volatile uint8_t validity, op_own;
} __attribute__((aligned(64)));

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
	struct cqe *rx_cq, *tx_cq;
	volatile uint32_t *rx_cq_record, *tx_cq_record, *rq_record;
	struct wqe *sq;
	uint8_t *buffers;
	uint64_t stride, rx_cqn, tx_cqn, sqn, key;
	uint64_t taken, sent, completed, reaped, on_loan_from;
	uint64_t taken_at[DEPTH];
};

static inline _Noreturn void final_call(uint64_t number, uint64_t argument)
{
	register uint64_t a0 __asm__("a0") = argument, a7 __asm__("a7") = number;
	__asm__ volatile("ecall" ::"r"(a0), "r"(a7) : "memory");
	__builtin_unreachable();
}

static inline void outbox_write(int reg, uint64_t value)
{
	volatile uint64_t *outbox;
	__asm__("ld %0, 8(tp)" : "=r"(outbox));
	while (outbox[0] & 1) {}
	outbox[reg] = value;
}

static inline int owned(const struct cqe *ring, uint64_t counter)
{
	return (ring[counter % CQ_DEPTH].op_own & 1) == (counter / CQ_DEPTH & 1);
}

static inline int frame_ready(const struct context *c, uint64_t counter)
{
#ifdef COMPRESSED
	return c->rx_cq[counter % CQ_DEPTH].validity == (uint8_t)(counter / CQ_DEPTH);
#else
	return owned(c->rx_cq, counter);
#endif
}

static inline void reap(struct context *c)
{
	while (c->completed != c->sent && owned(c->tx_cq, c->reaped)) {
		FENCE("r, r");
		struct cqe *cqe = &c->tx_cq[c->reaped++ % CQ_DEPTH];
		if (unlikely(cqe->op_own >> 4))
			final_call(4, 0x80);
		uint16_t index = be16(cqe->wqe_counter);
		c->completed += (uint16_t)(index + 1 - c->completed);
		c->on_loan_from = c->taken_at[index % DEPTH];
		c->sq[index % DEPTH].flags = 0;
		*c->tx_cq_record = be32(c->reaped & 0xffffff);
	}
}

/* `length` is big-endian. Returns the new count of sends. */
static inline uint64_t reflect(struct wqe *restrict sq, uint64_t queue, uint64_t sent, uint8_t *frame, uint32_t length)
{
	if (unlikely(be32(length) < 12))
		return sent;
	uint64_t first = *(uint64_t *)frame, second = *(uint32_t *)(frame + 8);
	*(uint64_t *)frame = first >> 48 | second << 16 | first << 48;
	*(uint32_t *)(frame + 8) = first >> 16;

	struct wqe *wqe = &sq[sent % DEPTH];
	wqe->control = be64((sent & 0xffff) << 40 | queue);
	wqe->length = length;
	wqe->address = be64((uint64_t)frame);
	return sent + 1;
}

/* Handles frames up to the ring's end, or a little past it if an array does. Each send holds a
 * receive buffer, and the rings are equally deep, so the send ring cannot overrun. */
static inline void receive(struct context *c)
{
	uint64_t taken = c->taken, sent = c->sent, stride = c->stride;
	uint64_t queue = (uint64_t)OPCODE_SEND << 32 | c->sqn << 8 | 3;
	struct cqe *cqe = &c->rx_cq[taken % CQ_DEPTH], *end = cqe, *stop = cqe + (DEPTH - taken % DEPTH);
	struct wqe *sq = c->sq;
	uint8_t *buffers = c->buffers;
#ifdef COMPRESSED
	for (uint8_t lap = taken / CQ_DEPTH; end < stop && end->validity == lap;) {
		uint8_t op_own = end->op_own;
		end += (op_own & 0x0c) == 0x0c ? (op_own >> 4) + 1 : 1;
	}
	FENCE("r, r");
	while (cqe < end) {
		uint8_t op_own = cqe->op_own;
		if ((op_own & 0x0c) != 0x0c) {
			if (unlikely(op_own >> 4 != 2))
				final_call(4, 0x81);
			sent = reflect(sq, queue, sent, buffers + taken++ % DEPTH * stride, cqe++->byte_count);
			continue;
		}
		unsigned count = (op_own >> 4) + 1;
		for (unsigned i = 0; i < count; i++, taken++) {
			sent = reflect(sq, queue, sent, buffers + taken % DEPTH * stride, cqe->minis[i] >> 32);
			c->rx_cq[taken % CQ_DEPTH].validity = taken / CQ_DEPTH;
		}
		cqe += count;
	}
	FENCE("w, w");
#else
	for (uint8_t good = 0x20 | (taken / CQ_DEPTH & 1); end != stop && (end->op_own & 0xfd) == good;)
		end++;
	FENCE("r, r");
	if (unlikely(cqe == end && frame_ready(c, taken) && cqe->op_own >> 4 != 2))
		final_call(4, 0x81);
	uint8_t *frame = buffers + taken % DEPTH * stride;
	for (taken += end - cqe; cqe != end; cqe++, frame += stride)
		sent = reflect(sq, queue, sent, frame, cqe->byte_count);
#endif
	c->taken = taken;
	c->sent = sent;
}

__attribute__((section(".text.dpa_entry"))) _Noreturn void reflector(struct context *c)
{
	if (unlikely(!c->sent))
		for (int i = 0; i < DEPTH; i++)
			c->sq[i].key = be32(c->key);
	reap(c);
	uint64_t rung = c->sent;
	receive(c);

	uint64_t taken = c->taken, sent = c->sent;
	*c->rx_cq_record = be32(taken & 0xffffff);
	if (sent != rung) {
		c->sq[(sent - 1) % DEPTH].flags = SIGNALLED;
		c->taken_at[(sent - 1) % DEPTH] = taken;
	}
	if (sent == c->completed)
		c->on_loan_from = taken;
	uint64_t on_loan_from = c->on_loan_from;
	FENCE("w, w");
	if (sent != rung)
		outbox_write(OUTBOX_SEND, c->sqn << 32 | (uint16_t)sent);
	*c->rq_record = be32((uint16_t)(on_loan_from + DEPTH));
	FENCE("w, w");

	int short_of_buffers = taken - on_loan_from >= DEPTH / 2;
	outbox_write(OUTBOX_ARM, (taken & 0xffffff) << 32 | c->rx_cqn);
	if (unlikely(short_of_buffers))
		outbox_write(OUTBOX_ARM, (c->reaped & 0xffffff) << 32 | c->tx_cqn);
	FENCE("iorw, iorw");
	int more = frame_ready(c, taken) || (short_of_buffers && owned(c->tx_cq, c->reaped));
	final_call(0, more ? RETRIGGER : RESCHEDULE);
}
