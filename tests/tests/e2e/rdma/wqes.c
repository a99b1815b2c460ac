/*
 * Prints the send ring that the requests of wqes.rs must leave, built with rdma-core's header alone.
 * The arguments are numbers that the simulator chose.
 */

#include <infiniband/mlx5dv.h>
#include <stdio.h>
#include <stdlib.h>

enum { SEGMENT = 16, BLOCKS = 32 };

static uint8_t ring[BLOCKS * MLX5_SEND_WQE_BB];
static unsigned block, segments = 1;
static uint64_t qpn, lkey, local, rkey, remote;

static void *next(size_t size)
{
	void *segment = ring + block * MLX5_SEND_WQE_BB + segments * SEGMENT;

	segments += (size + SEGMENT - 1) / SEGMENT;
	return segment;
}

static void finish(uint8_t opcode, uint8_t flags, uint32_t immediate)
{
	void *control = ring + block * MLX5_SEND_WQE_BB;

	mlx5dv_set_ctrl_seg(control, block, opcode, 0, qpn, flags, segments, 0, htobe32(immediate));
	block += (segments * SEGMENT + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB;
	segments = 1;
}

static void data(uint64_t offset, uint32_t length)
{
	mlx5dv_set_data_seg(next(SEGMENT), length, lkey, local + offset);
}

static void inline_data(const char *text)
{
	struct mlx5_wqe_inl_data_seg *segment = next(sizeof(*segment) + strlen(text));

	segment->byte_count = htobe32(strlen(text) | MLX5_INLINE_SEG);
	memcpy(segment + 1, text, strlen(text));
}

static void address(uint64_t offset)
{
	struct mlx5_wqe_raddr_seg *segment = next(sizeof(*segment));

	segment->raddr = htobe64(remote + offset);
	segment->rkey = htobe32(rkey);
}

static void atomic(uint64_t swap_add, uint64_t compare, uint32_t result_key, uint64_t result)
{
	struct mlx5_wqe_atomic_seg *segment = next(sizeof(*segment));

	segment->swap_add = htobe64(swap_add);
	segment->compare = htobe64(compare);
	mlx5dv_set_data_seg(next(SEGMENT), 8, result_key, result);
}

static void reliable(uint32_t buffer_key, uint64_t buffers)
{
	address(8);
	atomic(0x0102030405060708, 0, buffer_key, buffers);
	finish(MLX5_OPCODE_ATOMIC_FA, MLX5_WQE_CTRL_CQ_UPDATE, 0);
	address(16);
	atomic(0x2122, 0x1112, buffer_key, buffers + 1024);
	finish(MLX5_OPCODE_ATOMIC_CS, MLX5_WQE_CTRL_CQ_UPDATE, 0);
	data(3, 7);
	finish(MLX5_OPCODE_SEND, 0, 0);
	finish(MLX5_OPCODE_SEND_IMM, MLX5_WQE_CTRL_SOLICITED, 0xa1b2c3d4);
	inline_data("exactly 12 b");
	finish(MLX5_OPCODE_SEND, MLX5_WQE_CTRL_CQ_UPDATE, 0);
	address(100);
	inline_data("these bytes run on from the first block into the second");
	finish(MLX5_OPCODE_RDMA_WRITE_IMM, 0, 9);
	address(200);
	for (int part = 0; part < 12; part++)
		data(2 * part, 1);
	finish(MLX5_OPCODE_RDMA_WRITE, MLX5_WQE_CTRL_FENCE, 0);
	address(300);
	data(64, 1000);
	finish(MLX5_OPCODE_RDMA_READ, MLX5_WQE_CTRL_CQ_UPDATE, 0);
}

static void datagram(uint32_t peer)
{
	uint8_t mac[6] = { 2, 0xd9, 0xa0, 0, 0, 1 }, gid[16] = { [10] = 0xff, 0xff, 192, 0, 2, 2 };
	struct mlx5_wqe_datagram_seg *segment = next(sizeof(*segment));

	/* The helper takes the Q_Key in the high half of its 64 bits. The source is GID 3. */
	mlx5dv_set_dgram_seg(segment, 0x11223344ull << 32, peer, 1, 0, 0, 0xc000 | (uint16_t)qpn, mac, 0, 255, 3 << 20, gid);
	data(3, 7);
	finish(MLX5_OPCODE_SEND_IMM, MLX5_WQE_CTRL_CQ_UPDATE, 5);
}

int main(int count, char **arguments)
{
	uint64_t numbers[7] = { 0 };

	for (int i = 2; i < count; i++)
		numbers[i - 2] = strtoull(arguments[i], NULL, 10);
	qpn = numbers[0], lkey = numbers[1], local = numbers[2], rkey = numbers[3], remote = numbers[4];
	if (!strcmp(arguments[1], "reliable"))
		reliable(numbers[5], numbers[6]);
	else
		datagram(numbers[5]);
	for (size_t i = 0; i < sizeof(ring); i++)
		printf("%s%02x%s", i % 64 ? "" : "0 ", ring[i], i % 64 == 63 ? "\n" : "");
	return 0;
}
