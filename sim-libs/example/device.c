/* Answers each frame from the buffer that it came in, one at a time, and counts the answers. */

#include <libflexio-dev/flexio_dev.h>
#include <libflexio-dev/flexio_dev_queue_access.h>

#include "echo.h"
#include "frame.h"

flexio_dev_event_handler_t echo;
flexio_dev_rpc_handler_t count_answers;

/* A completion, if the NIC has written it. */
static struct flexio_dev_cqe64 *poll(uint8_t ring[DEPTH][64], uint64_t index)
{
	struct flexio_dev_cqe64 *cqe = (void *)ring[index % DEPTH];

	if (flexio_dev_cqe_get_owner(cqe) != (index / DEPTH & 1))
		return 0;
	__dpa_thread_memory_fence(__DPA_R, __DPA_R);
	return cqe;
}

static void send(struct echo *state, uint64_t buffer, uint32_t length)
{
	uint64_t index = state->sent++;
	union flexio_dev_sqe_seg *wqe = (void *)state->sq[index % DEPTH];

	flexio_dev_swqe_seg_ctrl_set(wqe, index, state->sq_number, FLEXIO_CTRL_SEG_CE_CQE_ALWAYS,
				     FLEXIO_CTRL_SEG_TYPE_SEND_EN);
	flexio_dev_swqe_seg_eth_set(wqe + 1, 0, 0, 0, 0);
	flexio_dev_swqe_seg_mem_ptr_data_set(wqe + 2, length, state->buffer_key, buffer);
	__dpa_thread_memory_writeback();
	flexio_dev_qp_sq_ring_db(state->sent, state->sq_number);

	/* The buffer is the NIC's until the send has completed. */
	while (!poll(state->send_cq, index)) {}
	flexio_dev_dbr_cq_set_ci(&state->send_cq_record.counter, state->sent);
}

static void receive(struct echo *state, uint32_t length)
{
	uint64_t buffer = (uint64_t)flexio_dev_rwqe_get_addr((void *)state->rq[state->received % DEPTH]);
	flexio_uintptr_t frame = buffer;

	if (state->on_host) {
		flexio_dev_window_ptr_acquire(FLEXIO_DEV_WINDOW_ENTITY_0, buffer, &frame);
		__dpa_thread_window_read_inv();
	}
	if (answer((uint8_t *)frame, length)) {
		__dpa_thread_window_writeback();
		send(state, buffer, length);
	}
	flexio_dev_dbr_cq_set_ci(&state->receive_cq_record.counter, ++state->received);
	__dpa_thread_system_fence();
	flexio_dev_dbr_rq_inc_pi(&state->rq_record.counter);
}

__dpa_global__ void echo(uint64_t argument)
{
	struct echo *state = (void *)argument;
	struct flexio_dev_cqe64 *cqe;

	if (state->on_host)
		flexio_dev_window_mkey_config(FLEXIO_DEV_WINDOW_ENTITY_0, state->buffer_key);
	while ((cqe = poll(state->receive_cq, state->received)))
		receive(state, flexio_dev_cqe_get_byte_cnt(cqe));
	__dpa_thread_memory_writeback();
	flexio_dev_cq_arm(state->received, state->receive_cq_number);
	flexio_dev_thread_reschedule();
}

__dpa_rpc__ uint64_t count_answers(uint64_t argument)
{
	return ((struct echo *)argument)->sent;
}
