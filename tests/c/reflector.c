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
	uint64_t minis_left, minis[7];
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
	return c->minis_left || c->rx_cq[counter % CQ_DEPTH].validity == (uint8_t)(counter / CQ_DEPTH);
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
	if (unlikely(be32(length) < 12))
		return;
	uint64_t first = *(uint64_t *)frame, second = *(uint32_t *)(frame + 8);
	*(uint64_t *)frame = first >> 48 | second << 16 | first << 48;
	*(uint32_t *)(frame + 8) = first >> 16;

	at->wqe->control = be64(at->control);
	at->wqe->length = length;
	at->wqe->address = be64((uint64_t)frame);
	at->wqe++;
	at->control += at->step;
}

/* Handles frames up to the end of either ring; the caller's last look finds the rest. Each send
 * holds a receive buffer and the rings are equally deep, so the send ring cannot overrun. */
static inline void receive(struct context *c)
{
	uint64_t taken = c->taken, sent = c->sent;
	uint64_t furthest = taken % DEPTH > sent % DEPTH ? taken % DEPTH : sent % DEPTH;
	struct cqe *head = &c->rx_cq[taken % CQ_DEPTH], *stop = head + (DEPTH - furthest), *cqe = head, *end = head;
	struct wqe *first = &c->sq[sent % DEPTH];
	struct cursor at = {
		.frame = c->buffers + taken % DEPTH * c->stride,
		.wqe = first,
		.control = (sent & 0xffff) << 40 | (uint64_t)OPCODE_SEND << 32 | c->sqn << 8 | 3,
		.stride = c->stride,
		.step = 1ull << 40,
	};
	OPAQUE(at.step);
	OPAQUE(stop);
#ifdef COMPRESSED
	/* An array that a ring's end cut short is finished from its copy. */
	for (; c->minis_left && cqe != stop; end = ++cqe) {
		reflect(&at, c->minis[7 - c->minis_left--] >> 32);
		cqe->validity = taken / CQ_DEPTH;
	}
	uint8_t lap = taken / CQ_DEPTH;
	while (end < stop && end->validity == lap) {
		uint8_t op_own = end->op_own;
		end += (op_own & 0x0c) == 0x0c ? (op_own >> 4) + 1 : 1;
	}
	FENCE("r, r");
	while (cqe < end && cqe != stop) {
		uint8_t op_own = cqe->op_own;
		if ((op_own & 0x0c) != 0x0c) {
			if (unlikely(op_own >> 4 != 2))
				final_call(4, 0x81);
			reflect(&at, cqe++->byte_count);
			continue;
		}
		uint64_t *mini = cqe->minis, *last = mini + (op_own >> 4) + 1;
		for (; unlikely(last - mini > stop - cqe); last--)
			c->minis[7 - ++c->minis_left] = last[-1];
		for (; mini != last; mini++, cqe++) {
			reflect(&at, ((uint32_t *)mini)[1]);
			cqe->validity = lap;
		}
	}
	FENCE("w, w");
#else
	uint8_t good = 0x20 | (taken / CQ_DEPTH & 1);
	while ((end->op_own & 0xfd) == good) {
		end++;
		OPAQUE(end);
		if (end == stop)
			break;
	}
	FENCE("r, r");
	if (unlikely(cqe == end && frame_ready(c, taken) && cqe->op_own >> 4 != 2))
		final_call(4, 0x81);
	while (cqe != end) {
		reflect(&at, cqe++->byte_count);
		OPAQUE(cqe);
	}
#endif
	c->taken = taken + (cqe - head);
	c->sent = sent + (at.wqe - first);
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
