/* The example's handler as it would have been written before FlexIO 24.10, for the same host. */

#include <dpaintrin.h>
#include <libflexio-dev/flexio_dev.h>
#include <libflexio-dev/flexio_dev_debug.h>
#include <libflexio-dev/flexio_dev_err.h>
#include <libflexio-libc/stdio.h>
#include <libflexio-libc/string.h>

#include "old.h"

static __unused void step_eq(struct flexio_dev_thread_ctx *context, struct flexio_dev_eqe *eqe)
{
	flexio_dev_eq_update_ci(context, flexio_dev_eqe_get_owner(eqe), flexio_dev_eqe_get_cqn(eqe));
}

flexio_dev_event_handler_t echo;
void __dpa_global__ echo(uint64_t argument)
{
	struct echo *state = (struct echo *)argument;
	struct flexio_dev_thread_ctx *context;
	struct flexio_dev_cqe64 *cqe;

	flexio_dev_get_thread_ctx(&context);
	if (state->on_host && flexio_dev_window_mkey_config(context, state->buffer_key))
		flexio_dev_error(128);
	while (context && (cqe = next_completion(state->receive_cq, state->received))) {
		struct flexio_dev_wqe_rcv_data_seg *rq = (struct flexio_dev_wqe_rcv_data_seg *)state->rq;
		uint64_t buffer = (uint64_t)flexio_dev_rwqe_get_addr(&rq[flexio_dev_cqe_get_wqe_counter(cqe) % DEPTH]);
		uint32_t length = flexio_dev_cqe_get_byte_cnt(cqe);
		uint8_t *frame = (uint8_t *)buffer, macs[12];

		if (state->on_host) {
			flexio_dev_window_ptr_acquire(context, buffer, (flexio_uintptr_t *)&frame);
			__dpa_thread_fence(__DPA_MMIO, __DPA_R, __DPA_R);
		}
		memcpy(macs, frame, 12);
		if (macs[0] & 1) {
			/* Between binding the window and using it. */
			flexio_dev_print("dropped a multicast of %u bytes, ", length);
			printf("type 0x%02x%02x\n", frame[12], frame[13]);
		} else {
			memcpy(frame, macs + 6, 6);
			memcpy(frame + 6, macs, 6);
			send_and_wait(context, state, buffer, length);
		}
		flexio_dev_dbr_cq_set_ci(&state->receive_cq_record.counter, ++state->received);
		__dpa_thread_system_fence();
		flexio_dev_dbr_rq_inc_pi(&state->rq_record.counter);
	}
	__dpa_thread_memory_writeback();
	flexio_dev_cq_arm(context, state->received, state->receive_cq_number);
	flexio_dev_reschedule();
	return;
}
