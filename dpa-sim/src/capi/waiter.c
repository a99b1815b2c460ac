/*
 * The thread that a message stream hands to the program, which may join, detach or cancel it.
 * Cancelling unwinds the stack, which no Rust frame may be part of.
 */

#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <unistd.h>

static void close_pipe(void *descriptor)
{
	close((int)(intptr_t)descriptor);
}

static void *await_end_of_pipe(void *descriptor)
{
	char byte;

	pthread_cleanup_push(close_pipe, descriptor);
	while (read((int)(intptr_t)descriptor, &byte, 1) < 0 && errno == EINTR)
		;
	pthread_cleanup_pop(1);
	return 0;
}

/* The thread takes no signal, so that each reaches a program that waits for it. */
int dpa_sim_start_waiter(pthread_t *thread, int descriptor)
{
	sigset_t all, before;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	int error = pthread_create(thread, 0, await_end_of_pipe, (void *)(intptr_t)descriptor);
	pthread_sigmask(SIG_SETMASK, &before, 0);
	return error;
}
