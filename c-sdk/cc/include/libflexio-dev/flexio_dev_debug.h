/* Counting cycles and instructions. */

#pragma once
#pragma clang system_header

#include <libflexio-dev/flexio_dev.h>

/* These write to NVIDIA's own simulator. Here, as on a card, they do nothing. */
__DPA_INLINE void print_sim_str(const char *text, int length) {}
__DPA_INLINE void print_sim_hex(uint64_t value, int digits) {}
__DPA_INLINE void print_sim_int(int value, int digits) {}
__DPA_INLINE void print_sim_putc(int letter) {}
__DPA_INLINE void sim_trace(const char *text, uint64_t value, const char *function, int line) {}

#define SIM_TRACE(text, value) sim_trace(text, value, __func__, __LINE__)
#define SIM_TRACEVAL(value) SIM_TRACE(#value, value)

struct flexio_dev_perf_data {
	uint64_t cycles, insts;
	/* Set once the counts are differences. */
	int flag;
};

__DPA_INLINE struct flexio_dev_perf_data flexio_dev_perf_start(void)
{
	return (struct flexio_dev_perf_data){ __dpa_thread_cycles(), __dpa_thread_inst_ret(), 0 };
}

__DPA_INLINE void flexio_dev_perf_end(struct flexio_dev_perf_data *data)
{
	data->insts = __dpa_thread_inst_ret() - data->insts;
	data->cycles = __dpa_thread_cycles() - data->cycles;
	data->flag = 1;
}

__DPA_INLINE void flexio_dev_perf_aggregate(struct flexio_dev_perf_data *sum, struct flexio_dev_perf_data *data)
{
	sum->cycles += data->cycles;
	sum->insts += data->insts;
}

__DPA_INLINE void flexio_dev_perf_print(struct flexio_dev_perf_data *data, const char *label)
{
	flexio_dev_print("%s: %lu instructions, %lu cycles\n", label, data->insts, data->cycles);
}

#define __FLEXIO_PERF(report)                                                          \
	for (struct flexio_dev_perf_data __perf = flexio_dev_perf_start(); !__perf.flag; \
	     flexio_dev_perf_end(&__perf), report)

/* Each goes before the statement or block that it measures. */
#define FLEXIO_DEV_PERF_MEASURE(label) __FLEXIO_PERF(flexio_dev_perf_print(&__perf, label))
#define FLEXIO_DEV_PERF_COLLECT(sum) __FLEXIO_PERF(flexio_dev_perf_aggregate(sum, &__perf))

__DPA_INLINE void flexio_dev_perf_measure_calibrate(void)
{
	FLEXIO_DEV_PERF_MEASURE("measuring nothing") {}
}
