/* A library for old.c, which has an entry point of its own. */

#include <libflexio-libc/string.h>

#include "old.h"

struct flexio_dev_cqe64 *next_completion(void *ring, uint64_t index)
{
	struct flexio_dev_cqe64 *cqe = (struct flexio_dev_cqe64 *)ring + index % DEPTH;

	if ((cqe->op_own & 1) != (index >> LOG_DEPTH & 1))
		return NULL;
	__dpa_thread_fence(__DPA_MEMORY, __DPA_R, __DPA_R)
	return cqe;
}

void send_and_wait(struct flexio_dev_thread_ctx *context, struct echo *state, uint64_t buffer, uint32_t length)
{
	union flexio_dev_sqe_seg *wqe = (union flexio_dev_sqe_seg *)state->sq + (state->sent % DEPTH << LOG_SQE_NUM_SEGS);

	flexio_dev_swqe_seg_ctrl_set(wqe++, state->sent, state->sq_number, MLX5_CTRL_SEG_CE_CQE_ALWAYS,
				     FLEXIO_CTRL_SEG_SEND_EN);
	flexio_dev_swqe_seg_eth_set(wqe++, 0, 0, 0, NULL);
	wqe->mem_ptr_send_data.byte_count = cpu_to_be32(length);
	wqe->mem_ptr_send_data.lkey = cpu_to_be32(state->buffer_key);
	wqe->mem_ptr_send_data.addr = cpu_to_be64(buffer);
	__dpa_thread_fence(__DPA_SYSTEM, __DPA_W, __DPA_W);
	if (flexio_dev_qp_sq_ring_db(context, state->sent + 1, state->sq_number) != FLEXIO_DEV_STATUS_SUCCESS)
		return;
	while (!next_completion(state->send_cq, state->sent)) {}
	flexio_dev_dbr_cq_set_ci(&state->send_cq_record.counter, ++state->sent);
}

flexio_dev_rpc_handler_t count_answers;
uint64_t __dpa_rpc__ count_answers(uint64_t state)
{
	return ((struct echo *)state)->sent;
}
