/*
 * Runs device.c on the first device until Ctrl-C. With the argument "host-buffers", frames stay in
 * host memory. It knows nothing of the simulator: docs/c.md says how to build it and run it there.
 */

#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <inttypes.h>
#include <libflexio/flexio.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "echo.h"

#define must(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(1)))
#define must_pass(call) must((call) == 0)
#define on_device(field) (base + offsetof(struct echo, field))

/* dpacc defines these. */
extern struct flexio_app *echo_app;
extern flexio_func_t echo, count_answers;

static struct ibv_context *open_first_device(void)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_port_attr port;

	must(devices && devices[0]);
	struct ibv_context *context = ibv_open_device(devices[0]);
	must(context && context->device == devices[0]);
	ibv_free_device_list(devices);
	must_pass(ibv_query_port(context, 1, &port));
	must(port.link_layer == IBV_LINK_LAYER_ETHERNET);
	return context;
}

int main(int argc, char **argv)
{
	static struct echo state;
	struct flexio_process *process;
	struct flexio_event_handler *handler;
	struct flexio_msg_stream *stream;
	struct flexio_mkey *key = NULL;
	struct ibv_mr *region = NULL;
	struct flexio_cq *receive_cq, *send_cq;
	struct flexio_rq *rq;
	struct flexio_sq *sq;
	uint64_t base, buffers, answers;
	sigset_t stop;
	int signal;

	state.on_host = argc == 2 && strcmp(argv[1], "host-buffers") == 0;
	must(argc == 1 || state.on_host);
	must_pass(flexio_version_set(FLEXIO_VER_USED));
	struct ibv_context *context = open_first_device();
	must_pass(flexio_process_create(context, echo_app, NULL, &process));
	struct ibv_pd *pd = flexio_process_get_pd(process);
	uint32_t uar = flexio_uar_get_id(flexio_process_get_uar(process));
	sigemptyset(&stop);
	sigaddset(&stop, SIGINT);
	sigprocmask(SIG_BLOCK, &stop, NULL);

	flexio_msg_stream_attr_t stream_attr = { .data_bsize = 1 << 16, .level = FLEXIO_MSG_DEV_INFO };
	must_pass(flexio_msg_stream_create(process, &stream_attr, stdout, NULL, &stream));

	must_pass(flexio_buf_dev_alloc(process, sizeof(state), &base));
	if (state.on_host) {
		buffers = (uintptr_t)state.buffers;
		must(region = ibv_reg_mr(pd, state.buffers, sizeof(state.buffers), IBV_ACCESS_LOCAL_WRITE));
		state.buffer_key = region->lkey;
	} else {
		buffers = on_device(buffers);
		struct flexio_mkey_attr attr = { pd, buffers, sizeof(state.buffers), IBV_ACCESS_LOCAL_WRITE };
		must_pass(flexio_device_mkey_create(process, &attr, &key));
		state.buffer_key = flexio_mkey_get_id(key);
	}
	for (int i = 0; i < DEPTH; i++) {
		/* Not yet the program's: an invalid opcode, and the owner of the lap before the first. */
		state.receive_cq[i][63] = state.send_cq[i][63] = MLX5_CQE_INVALID << 4 | 1;
		mlx5dv_set_data_seg((void *)state.rq[i], BUFFER_SIZE, state.buffer_key, buffers + i * BUFFER_SIZE);
	}
	must_pass(flexio_host2dev_memcpy(process, &state, offsetof(struct echo, buffers), base));

	struct flexio_event_handler_attr handler_attr = { .host_stub_func = echo };
	must_pass(flexio_event_handler_create(process, &handler_attr, &handler));
	struct flexio_cq_attr cq_attr = {
		.log_cq_depth = LOG_DEPTH,
		.element_type = FLEXIO_CQ_ELEMENT_TYPE_NON_DPA_CQ,
		.uar_id = uar,
		.cq_ring_qmem.daddr = on_device(send_cq),
		.cq_dbr_daddr = on_device(send_cq_record),
	};
	must_pass(flexio_cq_create(process, NULL, &cq_attr, &send_cq));
	cq_attr.element_type = FLEXIO_CQ_ELEMENT_TYPE_DPA_THREAD;
	cq_attr.thread = flexio_event_handler_get_thread(handler);
	cq_attr.cq_ring_qmem.daddr = on_device(receive_cq);
	cq_attr.cq_dbr_daddr = on_device(receive_cq_record);
	must_pass(flexio_cq_create(process, NULL, &cq_attr, &receive_cq));

	struct flexio_wq_attr wq_attr = { .log_wq_depth = LOG_DEPTH, .uar_id = uar, .pd = pd };
	wq_attr.wq_ring_qmem.daddr = on_device(sq);
	must_pass(flexio_sq_create(process, NULL, flexio_cq_get_cq_num(send_cq), &wq_attr, &sq));
	wq_attr.wq_ring_qmem.daddr = on_device(rq);
	wq_attr.wq_dbr_qmem.daddr = on_device(rq_record);
	must_pass(flexio_rq_create(process, NULL, flexio_cq_get_cq_num(receive_cq), &wq_attr, &rq));

	state.receive_cq_number = flexio_cq_get_cq_num(receive_cq);
	state.sq_number = flexio_sq_get_wq_num(sq);
	state.rq_record.counter = htobe32(DEPTH);
	size_t changed = offsetof(struct echo, buffers) - offsetof(struct echo, rq_record);
	must_pass(flexio_host2dev_memcpy(process, &state.rq_record, changed, on_device(rq_record)));
	must_pass(flexio_event_handler_run(handler, base));

	/* An empty mask matches every frame. */
	struct mlx5dv_flow_match_parameters *all = calloc(1, sizeof(*all) + 64);
	must(all);
	all->match_sz = 64;
	struct mlx5dv_dr_domain *domain = mlx5dv_dr_domain_create(context, MLX5DV_DR_DOMAIN_TYPE_NIC_RX);
	struct mlx5dv_dr_table *table = domain ? mlx5dv_dr_table_create(domain, 0) : NULL;
	struct mlx5dv_dr_matcher *matcher = table ? mlx5dv_dr_matcher_create(table, 0, 0, all) : NULL;
	struct mlx5dv_dr_action *action = mlx5dv_dr_action_create_dest_devx_tir(flexio_rq_get_tir(rq));
	must(matcher && action);
	struct mlx5dv_dr_rule *rule = mlx5dv_dr_rule_create(matcher, all, 1, &action);
	must(rule);
	free(all);

	sigwait(&stop, &signal);

	must_pass(mlx5dv_dr_rule_destroy(rule));
	must_pass(flexio_process_call(process, count_answers, &answers, base));
	printf("%s echoed %" PRIu64 " frames\n", context->device->name, answers);

	must_pass(mlx5dv_dr_action_destroy(action));
	must_pass(mlx5dv_dr_matcher_destroy(matcher));
	must_pass(mlx5dv_dr_table_destroy(table));
	must_pass(mlx5dv_dr_domain_destroy(domain));
	must_pass(flexio_rq_destroy(rq));
	must_pass(flexio_sq_destroy(sq));
	must_pass(region ? ibv_dereg_mr(region) : (int)flexio_device_mkey_destroy(key));
	must_pass(flexio_cq_destroy(receive_cq));
	must_pass(flexio_cq_destroy(send_cq));
	must_pass(flexio_event_handler_destroy(handler));
	must_pass(flexio_buf_dev_free(process, base));
	must_pass(flexio_msg_stream_destroy(stream));
	must_pass(flexio_process_destroy(process));
	must_pass(ibv_close_device(context));
	return 0;
}
