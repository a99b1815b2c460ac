/* What the host and the device share. It is all one block of the device's heap. */

#include <stdint.h>

#define LOG_DEPTH 6
#define DEPTH (1 << LOG_DEPTH)
#define BUFFER_SIZE 2048

struct record {
	_Alignas(64) uint32_t counter;
};

struct echo {
	/* Rings, as bytes. The device has types for their entries, and the host has rdma-core's. */
	_Alignas(64) uint8_t receive_cq[DEPTH][64], send_cq[DEPTH][64], sq[DEPTH][64], rq[DEPTH][16];
	struct record receive_cq_record, send_cq_record, rq_record;
	_Alignas(64) uint32_t receive_cq_number, sq_number, buffer_key;
	/* Whether the buffers are in host memory, and not the ones below. */
	uint32_t on_host;
	uint64_t received, sent;
	_Alignas(64) uint8_t buffers[DEPTH][BUFFER_SIZE];
};
