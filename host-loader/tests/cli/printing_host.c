/*
 * A host for the simulator's own test programs, which prints by a stream and tears down little.
 * Its arguments are the image, the version to ask for or 0, and what to do.
 */

#include <pthread.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define must(condition) ((condition) ? (void)0 : (fprintf(stderr, "failed: %s\n", #condition), exit(9)))

void **ibv_get_device_list(int *), *ibv_open_device(void *), *ibv_alloc_pd(void *);
void _dpacc_lib_libflexio_dev_register_all(void *);
int ibv_close_device(void *), flexio_version_set(uint64_t), flexio_app_create(void *, void **),
	flexio_app_destroy(void *), flexio_process_create(void *, void *, void *, void **),
	flexio_func_pup_register(void *, const char *, const char *, const void *, size_t, void (*)(void *, va_list)),
	flexio_process_call(void *, const void *, uint64_t *, ...),
	flexio_msg_stream_create(void *, void *, FILE *, pthread_t *, void **), flexio_msg_stream_destroy(void *),
	flexio_cmdq_create(void *, int *, void **), flexio_cmdq_task_add(void *, const void *, uint64_t),
	flexio_cmdq_is_empty(void *);

enum { ADD, IDS, PRINT_LATER, PRINT_AND_DIE, FUNCTIONS };
static const char *names[] = { "add", "thread_ids", "print_later", "print_and_die" };
static void *app;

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
	static uint64_t image[1 << 17], versions[] = { 0x19010000 };
	uint64_t version = strtoull(argv[2], 0, 16), result;
	uint64_t app_attr[] = { (uint64_t)versions, 1, 0x0301ffff, (uint64_t)"app", (uint64_t)image,
				fread(image, 1, sizeof(image), fopen(argv[1], "rb")), 0, 0 };
	uint64_t stream_attr[7] = { 0, 2048 };
	int queue_attr[] = { 2, 1, 1 };
	void *process, *streams[2], *queue;
	pthread_t threads[2];

	must(!flexio_app_create(app_attr, &app));
	for (int i = 0; i < FUNCTIONS; i++)
		must(!flexio_func_pup_register(app, names[i], "unpack", names[i], 16, pack));
	_dpacc_lib_libflexio_dev_register_all(app);
	must(!version || !flexio_version_set(version));
	void *context = ibv_open_device(ibv_get_device_list(0)[0]);
	must(!flexio_process_create(context, app, 0, &process));
	must(!flexio_process_call(process, names[IDS], &result, 0ul, 0));
	printf("ids %lx\n", result);
	must(!flexio_process_call(process, names[ADD], &result, 1ul << 40, -2));
	must(result == (1ul << 40) - 2);

	for (int i = 0; i < 2; i++)
		must(!flexio_msg_stream_create(process, stream_attr, stdout, &threads[i], &streams[i]));
	must(!flexio_cmdq_create(process, queue_attr, &queue));
	must(!flexio_cmdq_task_add(queue, names[strcmp(argv[3], "die") ? PRINT_LATER : PRINT_AND_DIE], 42));
	if (!strcmp(argv[3], "wait"))
		getchar();
	while (!flexio_cmdq_is_empty(queue))
		;

	must(!pthread_cancel(threads[0]) && !pthread_join(threads[0], 0));
	must(!flexio_msg_stream_destroy(streams[1]) && !pthread_join(threads[1], 0));
	must(ibv_alloc_pd(context) && !ibv_close_device(context));
	return 0;
}
