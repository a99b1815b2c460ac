/* Programs in the style of published ones, which leave fences out or never yield,
 * and some that misuse pointers and ids. */

#include "dpa.h"

#define FAULTY (rig->faulty)

void poll_for_ever(struct rig *rig)
{
	for (;;) {
		if (!peek(rig, &rig->rx))
			continue;
		post_buffer(rig); /* The store that no fence follows. */
		consume(&rig->rx);
		if (!FAULTY)
			fence("w,w");
	}
}

void poll_and_never_acknowledge(struct rig *rig)
{
	for (;;) {
		if (!peek(rig, &rig->rx))
			continue;
		post_buffer(rig);
		rig->rx.index++;
	}
}

void poll_and_store_when_idle(struct rig *rig)
{
	for (;;) {
		while (peek(rig, &rig->rx))
			rig->rx.index++;
		*rig->rx.record = cpu_to_be32(rig->rx.index);
	}
}

void sleep_unfenced(struct rig *rig)
{
	while (peek(rig, &rig->rx)) {
		post_buffer(rig);
		consume(&rig->rx);
	}
	arm(&rig->rx);
	reschedule();
}

/* Correct: it works long on each frame, and fences once for them all. */
void slow_batch(struct rig *rig)
{
	while (peek(rig, &rig->rx)) {
		consume(&rig->rx);
		post_buffer(rig);
		for (int i = 0; i < 100000; i++)
			rig->result[0] = i;
	}
	arm_and_sleep(rig);
}

void answer_and_spin(struct rig *rig)
{
	rig->result[0] = 42;
	for (;;)
		;
}

void reflect_unfenced(struct rig *rig)
{
	for (struct flexio_dev_cqe64 *cqe; (cqe = peek(rig, &rig->rx));) {
		u8 *frame = buffer(rig, be16_to_cpu(cqe->wqe_counter));
		u32 length = be32_to_cpu(cqe->byte_cnt);
		u8 *copy = memcpy(tx_buffer(rig), frame, length);

		write_send(rig, rig->tx_key, copy, length);
		if (!FAULTY)
			fence("w,w");
		ring_doorbell(rig);
		post_buffer(rig);
		consume(&rig->rx);
	}
	arm_and_sleep(rig);
}

/* Reads frames in host memory with no `fence r,r`, and if faulty with no invalidation either. */
void read_host_frames(struct rig *rig)
{
	open_window(0, rig->rx_key, 0);
	for (;;) {
		if (!peek(rig, &rig->rx))
			continue;
		if (!FAULTY)
			fence("i,i");
		rig->result[0] = window_pointer(0, (u64)buffer(rig, rig->rx.index))[2];
		consume(&rig->rx);
		post_buffer(rig);
		fence("w,w");
	}
}

void misplaced_struct(struct rig *rig)
{
	volatile u64 *fields = (u64 *)((u64)rig->scratch + 14);

	fields[0] = 1;
	fields[1] = 2;
	fields[2] = fields[0] + fields[1];
	*(volatile u16 *)((u64)rig->scratch + 129) = 3;
	finish();
}

void consume_too_much(struct rig *rig)
{
	rig->rx.index += FAULTY;
	consume(&rig->rx);
	fence("w,w");
	finish();
}

enum then { SLEEP, SPIN, RING, FINISH };

/* The parameters are a system call with the id that it chooses, and what to do once the host says so. */
void choose(struct rig *rig)
{
	system_call(rig->parameter[0] >> 32, (u16)rig->parameter[0], 0);
	if (rig->parameter[1] == SLEEP) {
		consume(&rig->rx);
		arm_and_sleep(rig);
	}
	while (!rig->result[0] || rig->parameter[1] == SPIN)
		;
	if (rig->parameter[1] == RING)
		ring_doorbell(rig);
	finish();
}

u64 load_word(volatile u64 *word)
{
	return *word;
}

u64 store_word(volatile u64 *word, u64 value)
{
	*word = value;
	fence("w,w");
	return 0;
}

/* Tells where a variable on its stack is, and keeps that alive unless it is faulty. */
void show_stack(struct rig *rig)
{
	volatile u64 local = 7;

	rig->result[0] = (u64)&local;
	fence("w,w");
	while (!FAULTY)
		;
	finish();
}

u64 address_of_local(void)
{
	return (u64)__builtin_frame_address(0) - 8;
}

u64 store_below_frame(void)
{
	return store_word((u64 *)__builtin_frame_address(0) - 128, 1);
}
