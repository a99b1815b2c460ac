/* Tracer streams, which this library lacks. Any use fails to compile, by name. */

#pragma once
#pragma clang system_header

#include <libflexio-dev/flexio_dev.h>

#define __FLEXIO_NO_TRACER __DPA_UNSUPPORTED("there are no tracer streams; use flexio_dev_msg")

void flexio_dev_trace_0(uint8_t stream, ...) __FLEXIO_NO_TRACER;
void flexio_dev_trace_1(uint8_t stream, ...) __FLEXIO_NO_TRACER;
void flexio_dev_trace_2(uint8_t stream, ...) __FLEXIO_NO_TRACER;
void flexio_dev_trace_3(uint8_t stream, ...) __FLEXIO_NO_TRACER;
void flexio_dev_trace_4(uint8_t stream, ...) __FLEXIO_NO_TRACER;
void flexio_dev_trace_5(uint8_t stream, ...) __FLEXIO_NO_TRACER;
void flexio_dev_trace_6(uint8_t stream, ...) __FLEXIO_NO_TRACER;
void flexio_dev_tracer_flush(uint8_t stream) __FLEXIO_NO_TRACER;
void flexio_dev_tracer_notify_host(uint8_t stream, uint32_t count) __FLEXIO_NO_TRACER;
