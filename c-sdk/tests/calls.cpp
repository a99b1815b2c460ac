// Calls each function of calls.c. With the argument "fault", it has the device read address 0.

#define FLEXIO_VER_USED FLEXIO_VER(26, 4, 0)
#include <libflexio/flexio.h>

#include <cstring>
#include <string>

#define must(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(9)))

extern "C" {
flexio_func_t add, widths, at_each_level, chatter, copy_libc_notes, add_to_total, read_total, worker, wake, read_word;
size_t exercise_libc(char *start);
}

static flexio_process *process;

template <typename... Arguments> static uint64_t call(flexio_func_t *function, Arguments... arguments)
{
	uint64_t result;

	must(!flexio_process_call(process, function, &result, arguments...));
	return result;
}

static flexio_msg_stream *open_stream(FILE *file, flexio_msg_dev_level level)
{
	flexio_msg_stream_attr_t attr = {};
	flexio_msg_stream *stream;

	attr.data_bsize = 4 << FLEXIO_MSG_DEV_LOG_DATA_CHUNK_BSIZE;
	attr.sync_mode = FLEXIO_LOG_DEV_SYNC_MODE_SYNC;
	attr.level = level;
	must(!flexio_msg_stream_create(process, &attr, file, NULL, &stream));
	return stream;
}

static void use_levels()
{
	flexio_msg_stream *stream = open_stream(fopen("levels.txt", "w"), FLEXIO_MSG_DEV_WARN);

	must(flexio_msg_stream_get_id(stream) == 1);
	call(at_each_level, 1);
	call(at_each_level, 7);
	must(!flexio_msg_stream_level_set(stream, FLEXIO_MSG_DEV_DEBUG));
	call(at_each_level, 255);
	must(!flexio_msg_stream_destroy(stream));
	call(at_each_level, 1);
}

static void compare_libc()
{
	alignas(64) static char theirs[1 << 16], ours[1 << 16];
	ibv_mr *region = ibv_reg_mr(flexio_process_get_pd(process), ours, sizeof(ours), IBV_ACCESS_LOCAL_WRITE);

	must(region);
	fwrite(ours, 1, call(copy_libc_notes, region->lkey, ours), fopen("ours.txt", "w"));
	fwrite(theirs, 1, exercise_libc(theirs), fopen("glibc.txt", "w"));
	must(!ibv_dereg_mr(region));
}

static void queue_tasks()
{
	flexio_cmdq_attr attr = { 4, 2, FLEXIO_CMDQ_STATE_PENDING };
	flexio_cmdq *queue;

	must(!flexio_cmdq_create(process, &attr, &queue));
	for (int task = 1; task <= 20; task++)
		must(!flexio_cmdq_task_add(queue, add_to_total, task));
	must(call(read_total) == 0);
	must(!flexio_cmdq_state_running(queue));
	while (!flexio_cmdq_is_empty(queue)) {}
	must(call(read_total) == 210);
	must(!flexio_cmdq_destroy(queue));
}

static void wake_by_an_empty_completion()
{
	static const char name[32] = "worker";
	alignas(64) static uint64_t words[8];
	ibv_mr *region = ibv_reg_mr(flexio_process_get_pd(process), words, sizeof(words), IBV_ACCESS_LOCAL_WRITE);
	flexio_event_handler_attr attr = { worker, 1, region->lkey, (uintptr_t)words, { FLEXIO_AFFINITY_NONE, 0 }, name };
	flexio_cq_attr cq_attr = {};
	flexio_event_handler *handler;
	flexio_cq *cq;
	uint8_t ring[4][64] = {}, record[8] = {};

	for (auto &entry : ring)
		entry[63] = 0xf1;
	must(!flexio_event_handler_create(process, &attr, &handler));
	must(!flexio_copy_from_host(process, ring, sizeof(ring), &cq_attr.cq_ring_qmem.daddr));
	must(!flexio_copy_from_host(process, record, sizeof(record), &cq_attr.cq_dbr_daddr));
	cq_attr.log_cq_depth = 2;
	cq_attr.thread = flexio_event_handler_get_thread(handler);
	cq_attr.uar_id = flexio_uar_get_id(flexio_process_get_uar(process));
	must(!flexio_cq_create(process, NULL, &cq_attr, &cq));
	must(!flexio_event_handler_run(handler, 0));
	call(wake, flexio_cq_get_cq_num(cq));
	for (int tries = 0; call(read_total) != 1210; tries++)
		must(tries < 10000);
	must(words[0] == flexio_event_handler_get_id(handler) && words[1] == 100 && words[3] == 300);
	must(!flexio_cq_destroy(cq));
	must(!flexio_event_handler_destroy(handler));
}

int main(int argc, char **argv)
{
	std::string mode = argc > 1 ? argv[1] : "";
	ibv_context *context = ibv_open_device(ibv_get_device_list(NULL)[0]);
	flexio_app_select_attr wanted = { "calls_app", FLEXIO_HW_MODEL_DEF, context };
	flexio_app *app;

	must(!flexio_version_set(mode == "latest" ? FLEXIO_VER_USED : FLEXIO_CURRENT_VERSION));
	must(!flexio_app_get(&wanted, &app));
	must(!flexio_process_create(context, app, NULL, &process));
	// Before there is a stream, a print does nothing.
	must(call(add, 1ul, 2ul) == 3);
	open_stream(stdout, 0);
	if (mode == "fault")
		call(read_word, nullptr);

	must(call(add, 44ul, 55ul) == 99);
	if (mode == "latest")
		return 0;
	must(call(widths, 0x1fe, 0x1fffe, 0xfffffffe, -3, 2, 0x1000ul, true, 1ul << 63) == 66);
	use_levels();
	call(chatter);
	compare_libc();
	queue_tasks();
	wake_by_an_empty_completion();
	// Many programs end like this, with the process and its stream still there.
	return 0;
}
