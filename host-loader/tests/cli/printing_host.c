/*
 * A host for the simulator's own test programs, which prints by a stream and tears down little.
 * Its arguments are the image, the version to ask for or 0, and what to do.
 */

#include <libflexio/flexio.h>
#include <string.h>

#define must(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(9)))

#define KEY(function) (flexio_func_t *)names[function]

void _dpacc_lib_libflexio_dev_register_all(struct flexio_app *);

enum { ADD, IDS, PRINT_LATER, PRINT_AND_DIE, FUNCTIONS };
static const char *names[] = { "add", "thread_ids", "print_later", "print_and_die" };
static struct flexio_app *app;

static void pack(void *buffer, va_list arguments)
{
	((uint64_t *)buffer)[0] = va_arg(arguments, uint64_t);
	((uint64_t *)buffer)[1] = va_arg(arguments, int);
}

__attribute__((destructor)) static void destroy_app(void)
{
	flexio_app_destroy(app);
}

int main(int argc, char **argv)
{
	static uint64_t image[1 << 17], versions[] = { FLEXIO_CURRENT_VERSION };
	uint64_t version = strtoull(argv[2], 0, 16), result;
	size_t size = fread(image, 1, sizeof(image), fopen(argv[1], "rb"));
	struct flexio_app_attr app_attr = { versions, 1, 0x0301ffff, "app", image, size };
	flexio_msg_stream_attr_t stream_attr = { .data_bsize = 2048 };
	struct flexio_cmdq_attr queue_attr = { 2, 1, FLEXIO_CMDQ_STATE_RUNNING };
	struct flexio_process *process;
	struct flexio_msg_stream *streams[2];
	struct flexio_cmdq *queue;
	pthread_t threads[2];

	must(!flexio_app_create(&app_attr, &app));
	for (int i = 0; i < FUNCTIONS; i++)
		must(!flexio_func_pup_register(app, names[i], "unpack", KEY(i), 16, pack));
	_dpacc_lib_libflexio_dev_register_all(app);
	must(!version || !flexio_version_set(version));
	struct ibv_context *context = ibv_open_device(ibv_get_device_list(0)[0]);
	must(!flexio_process_create(context, app, 0, &process));
	must(!flexio_process_call(process, KEY(IDS), &result, 0ul, 0));
	printf("ids %lx\n", result);
	must(!flexio_process_call(process, KEY(ADD), &result, 1ul << 40, -2));
	must(result == (1ul << 40) - 2);

	for (int i = 0; i < 2; i++)
		must(!flexio_msg_stream_create(process, &stream_attr, stdout, &threads[i], &streams[i]));
	must(!flexio_cmdq_create(process, &queue_attr, &queue));
	must(!flexio_cmdq_task_add(queue, KEY(strcmp(argv[3], "die") ? PRINT_LATER : PRINT_AND_DIE), 42));
	if (!strcmp(argv[3], "wait"))
		getchar();
	while (!flexio_cmdq_is_empty(queue))
		;

	must(!pthread_cancel(threads[0]) && !pthread_join(threads[0], 0));
	must(!flexio_msg_stream_destroy(streams[1]) && !pthread_join(threads[1], 0));
	must(ibv_alloc_pd(context) && !ibv_close_device(context));
	return 0;
}
