/* Ending the process with an error, and the errors that it survives. */

#pragma once
#pragma clang system_header

#include <libflexio-dev/flexio_dev.h>

typedef enum flexio_dev_errors { FLEXIO_DEV_ERROR_ILLEGAL_ERR = 0x42 } flexio_dev_error_t;

/* The code becomes the process's status. One below 128 becomes FLEXIO_DEV_ERROR_ILLEGAL_ERR. */
__attribute__((__noreturn__)) void flexio_dev_error(uint8_t code);

uint64_t flexio_dev_get_errno(struct flexio_dev_thread_ctx *context);
void flexio_dev_rst_errno(struct flexio_dev_thread_ctx *context);
uint64_t flexio_dev_get_and_rst_errno(struct flexio_dev_thread_ctx *context);
