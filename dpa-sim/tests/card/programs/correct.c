/* Programs that break no rule. */

#include "dpa.h"

static void reflect_copy(struct rig *rig, u8 *frame, u32 length)
{
	u8 *copy = memcpy(tx_buffer(rig), frame, length);

	for (int i = 0; i < 6 && length >= 12; i++) {
		copy[i] = frame[6 + i];
		copy[6 + i] = frame[i];
	}
	write_send(rig, rig->tx_key, copy, length);
	fence_and_ring(rig);
}

/*
 * The steps of NVIDIA's packet processor: it copies, asks for no send completion, never checks for
 * room, stores the receive counter before the consumer index, and does not poll after arming.
 */
void sample(struct rig *rig)
{
	for (struct flexio_dev_cqe64 *cqe; (cqe = peek(rig, &rig->rx));) {
		fence("r,r");
		if (cqe->op_own >> 4 == 2)
			reflect_copy(rig, buffer(rig, be16_to_cpu(cqe->wqe_counter)), be32_to_cpu(cqe->byte_cnt));
		else
			rig->result[0] = cqe->syndrome;
		fence("w,w");
		post_buffer(rig);
		consume(&rig->rx);
	}
	arm_and_sleep(rig);
}

/* The same, but it never sleeps. */
void poller(struct rig *rig)
{
	for (struct flexio_dev_cqe64 *cqe; (cqe = peek(rig, &rig->rx));) {
		fence("r,r");
		reflect_copy(rig, buffer(rig, be16_to_cpu(cqe->wqe_counter)), be32_to_cpu(cqe->byte_cnt));
		post_buffer(rig);
		consume(&rig->rx);
	}
	fence("w,w");
	retrigger();
}

struct padded {
	u8 kind;
	u64 length;
	u16 counter;
	u8 flag : 1, other : 3;
};

__attribute__((noinline)) static void describe(struct padded *out, const struct flexio_dev_cqe64 *cqe)
{
	struct padded own;

	own.flag = 1;
	own.length = be32_to_cpu(cqe->byte_cnt);
	own.counter = be16_to_cpu(cqe->wqe_counter);
	memcpy(out, &own, sizeof(own));
}

/*
 * A reflector that copies structs with padding, reads whole words past the frame's end, writes its
 * WQE by bytes, takes a lock, and polls for each send's completion.
 */
void odd_habits(struct rig *rig)
{
	static u32 lock;

	for (struct flexio_dev_cqe64 *cqe; (cqe = peek(rig, &rig->rx));) {
		__atomic_thread_fence(__ATOMIC_ACQUIRE);
		struct flexio_dev_cqe64 whole;
		struct padded *frame = (struct padded *)rig->scratch;

		describe(frame, memcpy(&whole, cqe, sizeof(whole)));
		u8 *in = buffer(rig, frame->counter), *out = tx_buffer(rig);
		u64 length = frame->flag ? frame->length : 0, words = length / 8;

		memcpy(out, in, 8 * words + 16);
		memcpy(out, in + 6, 6);
		memcpy(out + 6, in, 6);
		while (__atomic_exchange_n(&lock, 1, __ATOMIC_ACQUIRE))
			while (__atomic_load_n(&lock, __ATOMIC_RELAXED))
				;
		if (((u64 *)in)[words] & ((1ul << length % 8 * 8) - 1))
			rig->result[0]++;
		__atomic_store_n(&lock, 0, __ATOMIC_RELEASE);

		struct wqe wqe;
		volatile u8 *bytes = (u8 *)&rig->sq[slot(rig, rig->sq_index)];

		wqe.ctrl.idx_opcode = cpu_to_be32((u16)rig->sq_index++ << 8 | 0x0a);
		wqe.ctrl.qpn_ds = cpu_to_be32(rig->sq_number << 8 | 3);
		wqe.ctrl.signature_fm_ce_se = cpu_to_be32(8);
		wqe.eth.cs_swp_flags = wqe.eth.inline_hdr_bsz = 0;
		wqe.data[0] = data_segment(rig->tx_key, out, length);
		for (int i = sizeof(wqe); i--;)
			bytes[i] = ((u8 *)&wqe)[i];
		__atomic_thread_fence(__ATOMIC_SEQ_CST);
		ring_doorbell(rig);
		while (!peek(rig, &rig->tx))
			;
		consume(&rig->tx);
		consume(&rig->rx);
		post_buffer(rig);
	}
	arm_and_sleep(rig);
}

/* Sends each CQE or array that it meets, followed by the first frame that it stands for. */
void send_completions(struct rig *rig)
{
	for (;;) {
		struct flexio_dev_cqe64 *cqe = &rig->rx.ring[slot(rig, rig->rx.index)];
		int compressed = rig->parameter[0];

		if (compressed ? cqe->validity_iteration_count != (u8)(rig->rx.index >> rig->log_depth)
			       : !peek(rig, &rig->rx))
			arm_and_sleep(rig);
		fence("r,r");
		int is_array = (cqe->op_own & 0xc) == 0xc, count = is_array ? (cqe->op_own >> 4) + 1 : 1;
		u32 length = is_array ? 0 : be32_to_cpu(cqe->byte_cnt);
		u8 *out = memcpy(tx_buffer(rig), cqe, 64);

		memcpy(out + 64, buffer(rig, rig->rx.index), length);
		write_send(rig, rig->tx_key, out, 64 + length);
		while (count--) {
			if (is_array)
				rig->rx.ring[slot(rig, rig->rx.index)].validity_iteration_count =
					rig->rx.index >> rig->log_depth;
			rig->rx.index++;
			rig->posted++;
		}
		fence_and_ring(rig);
		*rig->rx.record = cpu_to_be32(rig->rx.index & 0xffffff);
		*rig->rq_record = cpu_to_be32(rig->posted & 0xffff);
	}
}

/* Sends the first frame again in several ways. The last WQE runs over the end of a ring of 8. */
void send_every_way(struct rig *rig)
{
	struct flexio_dev_cqe64 *cqe = peek(rig, &rig->rx);

	fence("r,r");
	u8 *frame = buffer(rig, 0);
	u32 length = be32_to_cpu(cqe->byte_cnt);

	write_send(rig, rig->rx_key, frame, length)->eth.cs_swp_flags =
		cpu_to_be16(FLEXIO_ETH_SEG_L3CS | FLEXIO_ETH_SEG_L4CS);

	struct wqe *wqe = write_send(rig, rig->rx_key, frame, length);
	wqe->eth.inline_hdr_bsz = cpu_to_be16(0x8000);
	wqe->eth.inline_hdrs[1] = 5;

	wqe = start_wqe(rig, 0x0a, 4, 0);
	wqe->data[0] = data_segment(rig->rx_key, frame, 20);
	wqe->data[1] = data_segment(rig->rx_key, frame + 20, length - 20);

	wqe = start_wqe(rig, 0x29, 4, 0);
	wqe->data[0] = data_segment(rig->rx_key, frame, 14);
	wqe->data[1] = data_segment(rig->rx_key, frame, 15);

	while (rig->sq_index < 7)
		start_wqe(rig, 0, 1, rig->sq_index == 6);
	fence_and_ring(rig);
	while (!peek(rig, &rig->tx))
		;

	wqe = start_wqe(rig, 0x0a, 6, 0);
	wqe->eth.inline_hdr_bsz = cpu_to_be16(50);
	memcpy(wqe->eth.inline_hdrs, frame, 34);
	memcpy(rig->sq, frame + 34, 16);
	((struct flexio_dev_wqe_mem_ptr_send_data_seg *)rig->sq)[1] =
		data_segment(rig->rx_key, frame + 50, length - 50);
	fence_and_ring(rig);
	finish();
}

/* Reflects in place, with the receive buffers in host memory. */
void reflect_on_host(struct rig *rig)
{
	for (struct flexio_dev_cqe64 *cqe; (cqe = peek(rig, &rig->rx));) {
		fence("r,r");
		u8 *frame = buffer(rig, be16_to_cpu(cqe->wqe_counter));
		volatile u8 *bytes = (volatile u8 *)open_window(1, rig->rx_key, (u64)frame);

		fence("i,i");
		for (int i = 0; i < 6; i++) {
			u8 byte = bytes[i];
			bytes[i] = bytes[6 + i];
			bytes[6 + i] = byte;
		}
		ask_for_completion(write_send(rig, rig->rx_key, frame, be32_to_cpu(cqe->byte_cnt)));
		fence("ow,ow");
		ring_doorbell(rig);
		consume(&rig->rx);
	}
	while (peek(rig, &rig->tx)) {
		consume(&rig->tx);
		post_buffer(rig);
	}
	fence("w,w");
	arm(&rig->tx);
	arm_and_sleep(rig);
}

/* The sample, with its queues on the device whose id is the first parameter. */
void sample_elsewhere(struct rig *rig)
{
	system_call(5, rig->parameter[0], context()->outbox_base);
	sample(rig);
}

void count_activations(struct rig *rig)
{
	while (peek(rig, &rig->rx)) {
		consume(&rig->rx);
		post_buffer(rig);
	}
	rig->result[0]++;
	arm_and_sleep(rig);
}

/* Counts the frames that come between its last poll and its arm, and the times the outbox is busy. */
void watch_the_gap(struct rig *rig)
{
	while (peek(rig, &rig->rx)) {
		consume(&rig->rx);
		post_buffer(rig);
	}
	fence("w,w");
	int was_empty = !peek(rig, &rig->rx);
	arm(&rig->rx);
	rig->result[0] += was_empty && peek(rig, &rig->rx);
	rig->result[1] += *(volatile u64 *)context()->outbox_base & 1;
	fence("w,w");
	reschedule();
}

/* Consumes a frame at once, and sends it only after much work. */
void send_late(struct rig *rig)
{
	struct flexio_dev_cqe64 *cqe = peek(rig, &rig->rx);

	if (cqe) {
		fence("r,r");
		write_send(rig, rig->rx_key, buffer(rig, rig->rx.index), be32_to_cpu(cqe->byte_cnt));
		consume(&rig->rx);
		fence("w,w");
		for (int i = 0; i < 50000; i++)
			rig->result[0] = i;
		fence_and_ring(rig);
	}
	retrigger();
}

/* Keeps two words equal, a line apart, as far as any fence shows. */
void count_in_two_lines(volatile u64 *words)
{
	words[0] = ++words[8];
	fence("w,w");
	retrigger();
}

u64 cycles(void)
{
	u64 cycles;

	__asm__ volatile("rdcycle %0" : "=r"(cycles));
	return cycles;
}

/* Copies a struct whose padding nothing has written, and uses the copy. */
void copy_padding(struct rig *rig)
{
	volatile u64 *padded = rig->scratch, copy[4];

	padded[0] = 7;
	for (int i = 0; i < 4; i++)
		copy[i] = padded[i];
	if (copy[0] == 7)
		rig->result[0] = 1;
	fence("w,w");
	finish();
}

u64 add(u64 a, u64 b)
{
	return a + b;
}

u64 activate(u64 activation_id)
{
	return system_call(10, 1, activation_id);
}

/* Adds to a counter under a spin lock, many times, and then to another with no lock. */
void count_under_lock(volatile u64 *shared)
{
	for (int i = 0; i < 200; i++) {
		while (__atomic_exchange_n((u32 *)shared, 1, __ATOMIC_ACQ_REL))
			;
		shared[1]++;
		fence("rw,w");
		*(volatile u32 *)shared = 0;
		shared[2]++;
	}
	fence("w,w");
	finish();
}

u64 end_process(u64 status)
{
	return system_call(4, status, 0);
}

struct rig *rig_for_errors;

u64 remember(struct rig *rig)
{
	rig_for_errors = rig;
	return 0;
}

void error_handler(void)
{
	*open_window(0, rig_for_errors->host_key, rig_for_errors->host_address) = 0xdead;
	fence("o,o");
	finish();
}
