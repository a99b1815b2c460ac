/* Prints lines of "KIND HEX name=value...": random entries, built or read by rdma-core's header alone. */

#include <infiniband/mlx5dv.h>
#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>

CHECK_CONSTANTS

static uint64_t random_bits(int count)
{
	static uint64_t state = 1;

	state ^= state << 13;
	state ^= state >> 7;
	state ^= state << 17;
	return state >> (64 - count);
}

static void entry(const char *kind, const void *bytes, size_t length)
{
	printf("%s ", kind);
	for (size_t i = 0; i < length; i++)
		printf("%02x", ((const uint8_t *)bytes)[i]);
}

static void field(const char *name, uint64_t value)
{
	printf(" %s=%" PRIu64, name, value);
}

static void cqe(void)
{
	union {
		uint8_t bytes[64];
		struct mlx5_cqe64 cqe;
		struct mlx5_err_cqe error;
	} slot;
	struct mlx5_cqe64 *cqe = &slot.cqe;

	for (size_t i = 0; i < sizeof(slot); i++)
		slot.bytes[i] = random_bits(8);
	uint8_t opcode = mlx5dv_get_cqe_opcode(cqe);
	int is_error = opcode == MLX5_CQE_REQ_ERR || opcode == MLX5_CQE_RESP_ERR;

	entry("cqe", &slot, sizeof(slot));
	field("opcode", opcode);
	field("format", mlx5dv_get_cqe_format(cqe));
	field("solicited", mlx5dv_get_cqe_se(cqe));
	field("owner", mlx5dv_get_cqe_owner(cqe));
	field("is_error", is_error);
	field("signature", cqe->signature);
	field("wqe_counter", be16toh(cqe->wqe_counter));
	field("user_index", be32toh(cqe->srqn_uidx) & 0xffffff);
	field("wqe_opcode", be32toh(cqe->sop_drop_qpn) >> 24);
	field("qpn", be32toh(cqe->sop_drop_qpn) & 0xffffff);
	field("imm", be32toh(cqe->imm_inval_pkey));
	field("timestamp", be64toh(cqe->timestamp));
	field("byte_cnt", be32toh(cqe->byte_cnt));
	field("l2_ok", !!(cqe->hds_ip_ext & MLX5_CQE_L2_OK));
	field("l3_ok", !!(cqe->hds_ip_ext & MLX5_CQE_L3_OK));
	field("l4_ok", !!(cqe->hds_ip_ext & MLX5_CQE_L4_OK));
	field("l3_type", cqe->l4_hdr_type_etc >> 2 & 3);
	if (cqe->l4_hdr_type_etc & 1)
		field("vlan_tci", be16toh(cqe->vlan_info));
	if (is_error) {
		field("syndrome", slot.error.syndrome);
		field("vendor_syndrome", slot.error.vendor_err_synd);
	}
	putchar('\n');
}

static void control(void)
{
	struct mlx5_wqe_ctrl_seg segment = { 0 };
	uint32_t index = random_bits(16), opcode = random_bits(8), opmod = random_bits(8), qpn = random_bits(24);
	uint32_t flags = random_bits(8), ds = random_bits(6), imm = random_bits(32);

	mlx5dv_set_ctrl_seg(&segment, index, opcode, opmod, qpn, flags, ds, 0, htobe32(imm));
	entry("control", &segment, sizeof(segment));
	field("wqe_index", index);
	field("opcode", opcode);
	field("opmod", opmod);
	field("qpn", qpn);
	field("flags", flags);
	field("ds", ds);
	field("wqebbs", (ds * sizeof(segment) + MLX5_SEND_WQE_BB - 1) / MLX5_SEND_WQE_BB);
	field("imm", imm);
	putchar('\n');
}

static void ethernet(void)
{
	struct mlx5_wqe_eth_seg segment = { 0 };
	uint32_t checksums = random_bits(8), mss = random_bits(16), length = 2 + random_bits(4);
	uint8_t header[18] = { random_bits(8), random_bits(8) };

	mlx5dv_set_eth_seg(&segment, checksums, mss, length, header);
	entry("ethernet", &segment, sizeof(segment));
	field("cs_flags", checksums);
	field("mss", mss);
	field("inline_hdr_size", length);
	field("inline_hdr_start", header[0] << 8 | header[1]);
	putchar('\n');
}

static void data(void)
{
	struct mlx5_wqe_data_seg segment;
	uint64_t length = random_bits(31), lkey = random_bits(32), address = random_bits(64);

	mlx5dv_set_data_seg(&segment, length, lkey, address);
	entry("data", &segment, sizeof(segment));
	field("byte_count", length);
	field("lkey", lkey);
	field("addr", address);
	putchar('\n');
}

int main(void)
{
	for (int i = 0; i < 1000; i++) {
		cqe();
		control();
		ethernet();
		data();
	}
	return 0;
}
