/* Each program makes one mistake when `rig->faulty` is set, and is correct when it is not. */

#include "dpa.h"

#define FAULTY (rig->faulty)
#define done() (({ fence("iorw,iorw"); }), finish())

static volatile u64 *host(struct rig *rig)
{
	return open_window(0, rig->host_key, rig->host_address);
}

static u8 *new_frame(struct rig *rig)
{
	u64 *frame = (u64 *)tx_buffer(rig);

	frame[0] = frame[1] = 0x0202020202020202;
	return (u8 *)frame;
}

__attribute__((noinline)) static void poke(volatile u64 *words, u64 index)
{
	words[index] = 1; /* The overrun. */
}

void past_allocation(struct rig *rig)
{
	poke(rig->scratch, FAULTY ? 32 : 31);
	done();
}

void null_pointer(struct rig *rig)
{
	rig->result[0] = *(FAULTY ? (volatile u64 *)rig->parameter[0] : rig->result);
	done();
}

void store_to_constant(struct rig *rig)
{
	static const u64 constant[2] = { 1, 2 };

	poke(FAULTY ? (u64 *)constant : rig->scratch, 0);
	done();
}

void store_to_context(struct rig *rig)
{
	((volatile u32 *)context())[FAULTY ? 11 : 10] = 0;
	done();
}

void misaligned(struct rig *rig)
{
	*(volatile u32 *)((u64)rig->scratch + (FAULTY ? 14 : 16)) = 1;
	done();
}

void across_lines(struct rig *rig)
{
	*(volatile u64 *)((u64)rig->scratch + (FAULTY ? 62 : 64)) = 1;
	done();
}

void branch_on_new_heap(struct rig *rig)
{
	if (!FAULTY)
		rig->scratch[0] = 0;
	rig->scratch[9] = rig->scratch[0];
	if (rig->scratch[9] + 1 == rig->log_depth)
		rig->result[0] = 1;
	done();
}

void keep_stack(struct rig *rig)
{
	volatile u64 on_stack;

	if (!FAULTY || !rig->result[0])
		on_stack = 5;
	if (rig->result[0]++ == 0)
		retrigger();
	if (on_stack != 5)
		rig->result[1] = 1;
	done();
}

void send_new_heap(struct rig *rig)
{
	write_send(rig, rig->tx_key, new_frame(rig), FAULTY ? 17 : 16);
	fence_and_ring(rig);
	done();
}

/* Writes the WQE field by field, and leaves out those that the NIC ignores. */
static struct wqe *sparse_send(struct rig *rig, u8 inline_size)
{
	struct wqe *wqe = rig->sq;

	wqe->ctrl.idx_opcode = cpu_to_be32(0x0a);
	wqe->ctrl.qpn_ds = cpu_to_be32(rig->sq_number << 8 | 3);
	wqe->ctrl.signature_fm_ce_se = 0;
	wqe->eth.inline_hdr_bsz = cpu_to_be16(inline_size);
	wqe->data[0] = data_segment(rig->tx_key, new_frame(rig), 16);
	rig->sq_index++;
	return wqe;
}

void unwritten_checksum_flags(struct rig *rig)
{
	struct wqe *wqe = sparse_send(rig, 0);

	if (!FAULTY)
		wqe->eth.cs_swp_flags = 0;
	fence_and_ring(rig);
	done();
}

void unwritten_inline_bytes(struct rig *rig)
{
	struct wqe *wqe = sparse_send(rig, FAULTY ? 2 : 1);

	wqe->eth.cs_swp_flags = wqe->eth.inline_hdrs[0] = 0;
	fence_and_ring(rig);
	done();
}

__attribute__((noinline)) static u64 recurse(u64 depth)
{
	volatile u64 large[120];

	large[0] = depth;
	__asm__ volatile("" ::"r"(large));
	return depth ? recurse(depth - 1) + large[0] : 0;
}

void deep_stack(struct rig *rig)
{
	rig->result[0] = recurse(FAULTY ? 8 : 6);
	done();
}

void zba_instruction(struct rig *rig)
{
	if (FAULTY)
		__asm__ volatile(".word 0x20b52033"); /* sh1add zero, a0, a1 */
	done();
}

void jump_to_data(struct rig *rig)
{
	if (FAULTY)
		((void (*)(void))rig->scratch)();
	done();
}

void returns(struct rig *rig)
{
	if (!FAULTY)
		done();
}

void unknown_window(struct rig *rig)
{
	system_call(3, context()->default_primary_window_config_id + FAULTY, 0);
	done();
}

void endless_loop(struct rig *rig)
{
	for (u64 i = 0; FAULTY || i < 1000; i++)
		rig->result[0] = i;
	done();
}

void never_yields(struct rig *rig)
{
	while (FAULTY)
		fence("r,r");
	retrigger();
}

u64 slow_call(struct rig *rig)
{
	while (FAULTY)
		fence("r,r");
	return 0;
}

void unfenced_wqe(struct rig *rig)
{
	start_wqe(rig, 0, 1, 0);
	if (FAULTY)
		fence("o,o");
	else
		fence("ow,ow");
	ring_doorbell(rig);
	done();
}

void unfenced_frame(struct rig *rig)
{
	volatile u8 *frame = new_frame(rig);

	write_send(rig, rig->tx_key, frame, 15);
	fence("w,w");
	frame[FAULTY ? 14 : 15] = 1;
	ring_doorbell(rig);
	done();
}

void unfenced_host_frame(struct rig *rig)
{
	host(rig)[0] = 1;
	write_send(rig, rig->host_key, (void *)rig->host_address, 16);
	if (!FAULTY)
		fence("o,o");
	fence_and_ring(rig);
	done();
}

void unfenced_arm(struct rig *rig)
{
	consume(&rig->rx);
	if (!FAULTY)
		fence("w,w");
	arm(&rig->rx);
	done();
}

void unfenced_posting(struct rig *rig)
{
	buffer(rig, 0)[3] = 1;
	if (!FAULTY)
		fence("w,w");
	post_buffer(rig);
	done();
}

void sleep_on_record(struct rig *rig)
{
	post_buffer(rig);
	if (!FAULTY)
		fence("w,w");
	finish();
}

void unpublished_result(struct rig *rig)
{
	rig->result[0] = 42;
	if (!FAULTY)
		fence("w,w");
	finish();
}

/* Announces a result through a window, and waits for the host to take it. */
void announce_early(struct rig *rig)
{
	rig->result[0] = 42;
	if (!FAULTY)
		fence("w,w");
	*host(rig) = 1;
	fence("o,o");
	while (!rig->result[1])
		;
	finish();
}

void unfenced_cqe(struct rig *rig)
{
	if (FAULTY)
		fence("r,r");
	struct flexio_dev_cqe64 *cqe = peek(rig, &rig->rx);
	if (!FAULTY)
		fence("r,r");
	rig->result[0] = cqe->byte_cnt;
	done();
}

void unfenced_payload(struct rig *rig)
{
	if (peek(rig, &rig->rx) && !FAULTY)
		fence("r,r");
	rig->result[0] = buffer(rig, 0)[0];
	done();
}

/* The frame starts in the middle of a line. What lies before it is not the NIC's. */
void read_beside_frame(struct rig *rig)
{
	rig->result[0] = buffer(rig, 0)[FAULTY ? 0 : -1];
	done();
}

void unfenced_unlock(struct rig *rig)
{
	static u32 lock, pending;

	/* Neither of these is a lock that a plain store releases. */
	__atomic_exchange_n(&pending, 1, __ATOMIC_RELAXED);
	__atomic_store_n(&pending, 0, __ATOMIC_RELAXED);
	while (__atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE))
		;
	rig->result[0] = __atomic_exchange_n(&lock, 0, __ATOMIC_RELEASE);

	while (__atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE))
		;
	rig->result[0]++;
	if (FAULTY)
		*(volatile u32 *)&lock = 0;
	else
		__atomic_store_n(&lock, 0, __ATOMIC_RELEASE);
	done();
}

static void poll_again(struct rig *rig)
{
	if (FAULTY || rig->parameter[0] < 3000)
		retrigger();
	finish();
}

/* These three store once, and go on polling.
 * The correct versions fence, but only some activations later. */
void poll_on_record(struct rig *rig)
{
	if (rig->parameter[0]++ == 0)
		post_buffer(rig);
	if (!FAULTY && rig->parameter[0] == 10)
		fence("w,w");
	poll_again(rig);
}

void poll_on_result(struct rig *rig)
{
	if (rig->parameter[0]++ == 0)
		rig->result[0] = 42;
	if (!FAULTY && rig->parameter[0] == 10)
		fence("w,w");
	poll_again(rig);
}

void poll_on_dirty_window(struct rig *rig)
{
	if (rig->parameter[0]++ == 0)
		*host(rig) = 42;
	if (!FAULTY && rig->parameter[0] == 10)
		fence("o,o");
	poll_again(rig);
}

void reuse_send_buffer(struct rig *rig)
{
	volatile u8 *frame = new_frame(rig);

	ask_for_completion(write_send(rig, rig->tx_key, frame, 16));
	fence_and_ring(rig);
	while (!FAULTY && !peek(rig, &rig->tx))
		;
	frame[0] = 9;
	done();
}

/* Sends in place. The mistake is to post the buffer again without waiting for the send. */
void repost_early(struct rig *rig)
{
	for (struct flexio_dev_cqe64 *cqe; (cqe = peek(rig, &rig->rx));) {
		fence("r,r");
		ask_for_completion(write_send(rig, rig->rx_key, buffer(rig, rig->rx.index), be32_to_cpu(cqe->byte_cnt)));
		fence_and_ring(rig);
		while (!FAULTY && !peek(rig, &rig->tx))
			;
		while (peek(rig, &rig->tx))
			consume(&rig->tx);
		consume(&rig->rx);
		post_buffer(rig);
	}
	arm_and_sleep(rig);
}

void overfill_sq(struct rig *rig)
{
	for (u64 i = 0; i < (1 << rig->log_depth) + FAULTY; i++)
		start_wqe(rig, 0, 1, 0);
	fence_and_ring(rig);
	done();
}

void post_twice(struct rig *rig)
{
	rig->posted += FAULTY;
	post_buffer(rig);
	done();
}

void forget_consumer_index(struct rig *rig)
{
	while (peek(rig, &rig->rx)) {
		if (FAULTY)
			rig->rx.index++;
		else
			consume(&rig->rx);
		post_buffer(rig);
	}
	arm_and_sleep(rig);
}

void index_of_16_bits(struct rig *rig)
{
	while (peek(rig, &rig->rx)) {
		consume(&rig->rx);
		post_buffer(rig);
	}
	fence("w,w");
	__dpa_outbox_write(__DPA_CQ_DB, FAULTY ? (u16)rig->rx.index : rig->rx.index, rig->rx.number);
	reschedule();
}

static void await_send_completion(struct rig *rig)
{
	struct flexio_dev_cqe64 *cqe;

	fence_and_ring(rig);
	while (!(cqe = peek(rig, &rig->tx)))
		;
	fence("r,r");
	rig->result[0] = cqe->op_own >> 4;
	rig->result[1] = cqe->op_own >> 4 ? cqe->syndrome : 0;
	done();
}

void unknown_opcode(struct rig *rig)
{
	start_wqe(rig, FAULTY ? 0x77 : 0, 1, 1);
	await_send_completion(rig);
}

void wrong_key(struct rig *rig)
{
	ask_for_completion(write_send(rig, FAULTY ? rig->rx_key : rig->tx_key, new_frame(rig), 16));
	await_send_completion(rig);
}

void wrong_queue(struct rig *rig)
{
	__dpa_outbox_write(__DPA_SXD_DB, FAULTY ? rig->sq_number ^ 0x800 : rig->sq_number, 0);
	done();
}

void skip_busy_wait(struct rig *rig)
{
	ring_doorbell(rig);
	if (FAULTY)
		*(volatile u64 *)(context()->outbox_base + __DPA_SXD_DB) = rig->sq_number << 32;
	else
		ring_doorbell(rig);
	done();
}

void narrow_outbox_access(struct rig *rig)
{
	rig->result[0] = FAULTY ? *(volatile u32 *)context()->outbox_base : *(volatile u64 *)context()->outbox_base;
	done();
}

void wake_by_empty_cqe(struct rig *rig)
{
	if (FAULTY)
		__dpa_outbox_write(__DPA_RXT_DB, 0, rig->tx.number);
	start_wqe(rig, 0, 1, 1);
	await_send_completion(rig);
}

void forget_arm(struct rig *rig)
{
	while (peek(rig, &rig->rx)) {
		consume(&rig->rx);
		post_buffer(rig);
	}
	fence("w,w");
	if (!FAULTY)
		arm(&rig->rx);
	reschedule();
}

void forget_posting(struct rig *rig)
{
	while (peek(rig, &rig->rx)) {
		consume(&rig->rx);
		if (!FAULTY)
			post_buffer(rig);
	}
	arm_and_sleep(rig);
}

void keep_window(struct rig *rig)
{
	if (!FAULTY || !rig->result[0])
		host(rig);
	rig->result[1] = *window_pointer(0, rig->host_address);
	if (rig->result[0]++ == 0)
		retrigger();
	done();
}

void past_region(struct rig *rig)
{
	rig->result[0] = host(rig)[FAULTY ? 32 : 31];
	done();
}

/* Chooses the window whose id is the first parameter, and uses it when the host says so. */
void use_window_later(struct rig *rig)
{
	system_call(3, rig->parameter[0], 0);
	volatile u64 *word = host(rig);

	while (!rig->result[0])
		;
	rig->result[1] = *word;
	done();
}

void atomic_on_host(struct rig *rig)
{
	rig->scratch[0] = 0;
	__atomic_fetch_add(FAULTY ? host(rig) : rig->scratch, 1, __ATOMIC_RELAXED);
	done();
}

void unfenced_key(struct rig *rig)
{
	set_window_key(0, rig->host_key);
	if (!FAULTY)
		fence("o,o");
	rig->result[0] = *window_pointer(0, rig->host_address);
	done();
}

/* The host sets the first word while this waits. */
void poll_cache(struct rig *rig)
{
	for (volatile u64 *flag = host(rig); !*flag;)
		if (!FAULTY)
			fence("i,i");
	done();
}

/* The host changes the first word between two activations. */
void cached_from_before(struct rig *rig)
{
	volatile u64 *word = window_pointer(0, rig->host_address);

	set_window_key(0, rig->host_key);
	fence("o,o");
	if (!FAULTY)
		fence("i,i");
	rig->result[0] = *word;
	consume(&rig->rx);
	arm_and_sleep(rig);
}

void forget_write_back(struct rig *rig)
{
	host(rig)[0] = 42;
	if (!FAULTY)
		fence("o,o");
	fence("w,w");
	finish();
}

/* The host sets the first word while this waits for the second line. */
void share_line(struct rig *rig)
{
	volatile u64 *words = host(rig);

	words[FAULTY ? 1 : 8] = 1;
	while (!rig->result[0])
		;
	fence("o,o");
	done();
}
