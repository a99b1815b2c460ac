/* What the host and the device share. It is all one block of the device's heap. */

#include <stdint.h>

#define LOG_DEPTH 6
#define DEPTH (1 << LOG_DEPTH)
#define BUFFER_SIZE 2048

/* The fields of rings and records are big-endian. */
struct cqe {
	uint8_t unused[44];
	uint32_t byte_count;
	uint8_t unused_2[14], validity;
	volatile uint8_t op_own;
};

struct data_segment {
	uint32_t length, key;
	uint64_t address;
};

struct send_wqe {
	uint32_t control[4], ethernet[4];
	struct data_segment data, unused;
};

struct record {
	_Alignas(64) volatile uint32_t counter;
};

struct echo {
	struct cqe receive_cq[DEPTH], send_cq[DEPTH];
	struct send_wqe sq[DEPTH];
	struct data_segment rq[DEPTH];
	struct record receive_cq_record, send_cq_record, rq_record;
	/* In the device's own byte order. */
	_Alignas(64) uint32_t receive_cq_number, sq_number;
	uint64_t frames;
	_Alignas(64) uint8_t buffers[DEPTH][BUFFER_SIZE];
};
