#include <libflexio-dev/flexio_dev_queue_access.h>

#include "echo.h"

struct flexio_dev_cqe64 *next_completion(void *ring, uint64_t index);
void send_and_wait(struct flexio_dev_thread_ctx *context, struct echo *state, uint64_t buffer, uint32_t length);
