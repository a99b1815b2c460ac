/* The entries of the NIC's queues. Fields of more than a byte are big-endian. Programs use even the
 * reserved fields by name. */

#pragma once
#pragma clang system_header

#include <stdint.h>

typedef uint16_t __be16;
typedef uint32_t __be32;
typedef uint64_t __be64;

/* A block of a send queue has four segments. */
#define LOG_SQE_NUM_SEGS 2

#define __FLEXIO_ENTRY __attribute__((__packed__, __aligned__(8)))

struct flexio_dev_cqe64 {
	__be32 rsvd00[5];
	__be16 csum_ok;
	uint8_t rsvd22[2];
	__be32 rsvd24[2], srqn_uidx, imm_inval_pkey, rsvd40, byte_cnt, rsvd48;
	uint8_t hw_err_syndrome, rsvd50, vendor_err_synd, syndrome;
	union {
		__be32 qpn;
		struct {
			uint8_t sop_rdrop, qpn24[3];
		};
	};
	__be16 wqe_counter;
	union {
		uint8_t signature, validity_iteration_count;
	};
	/* Polling loops rely on the qualifier. */
	volatile uint8_t op_own;
} __FLEXIO_ENTRY;

/* An array of compressed completions. */
struct flexio_dev_mini_cqe64 {
	__be64 mini_cqe[7];
	uint8_t rsvd0[6], validity_iteration_count, num_and_type;
} __FLEXIO_ENTRY;

struct flexio_dev_eqe {
	uint8_t rsvd00, type, rsvd02, sub_type, rsvd4[28];
	struct {
		__be32 rsvd00[6], cqn;
	} event_data;
	__be16 rsvd3c;
	uint8_t signature;
	volatile uint8_t owner;
} __FLEXIO_ENTRY;

struct flexio_dev_wqe_rcv_data_seg {
	__be32 byte_count, lkey;
	__be64 addr;
} __FLEXIO_ENTRY;

struct flexio_dev_wqe_ctrl_seg {
	__be32 idx_opcode, qpn_ds, signature_fm_ce_se, general_id;
} __FLEXIO_ENTRY;

struct flexio_dev_wqe_eth_seg {
	__be32 rsvd0;
	__be16 cs_swp_flags, mss;
	__be32 rsvd2;
	__be16 inline_hdr_bsz;
	uint8_t inline_hdrs[2];
} __FLEXIO_ENTRY;

typedef enum {
	FLEXIO_ETH_SEG_L4CS = 0x8000,
	FLEXIO_ETH_SEG_L3CS = 0x4000,
	FLEXIO_ETH_SEG_L4CS_INNER = 0x2000,
	FLEXIO_ETH_SEG_L3CS_INNER = 0x1000,
	FLEXIO_ETH_SEG_TRAILER_ALIGN = 0x200,
	FLEXIO_ETH_SEG_SWP_OUTER_L4_TYPE = 0x40,
	FLEXIO_ETH_SEG_SWP_OUTER_L3_TYPE = 0x20,
	FLEXIO_ETH_SEG_SWP_INNER_L4_TYPE = 2,
	FLEXIO_ETH_SEG_SWP_INNER_L3_TYPE = 1,
} flexio_dev_wqe_eth_seg_cs_swp_flags_t;

struct flexio_dev_wqe_mem_ptr_send_data_seg {
	__be32 byte_count, lkey;
	__be64 addr;
} __FLEXIO_ENTRY;

struct flexio_dev_wqe_inline_send_data_seg {
	__be32 byte_count, data_and_padding[3];
} __FLEXIO_ENTRY;

struct flexio_dev_wqe_inline_data_seg {
	uint8_t inline_data[16];
} __FLEXIO_ENTRY;

struct flexio_dev_wqe_rdma_seg {
	__be64 raddr;
	__be32 rkey, rsvd0;
} __FLEXIO_ENTRY;

struct flexio_dev_wqe_atomic_seg {
	__be64 swap_or_add_data, compare_data;
} __FLEXIO_ENTRY;

struct flexio_dev_wqe_transpose_seg {
	uint8_t rsvd0[3], element_size, rsvd1, num_of_cols, rsvd2, num_of_rows, rsvd4[8];
} __FLEXIO_ENTRY;

struct flexio_dev_wqe_shared_receive_seg {
	uint8_t rsvd0[2];
	__be16 next_wqe_index;
	uint8_t signature, rsvd1[11];
} __FLEXIO_ENTRY;

struct flexio_dev_wqe_wait_on_data_seg {
	uint8_t rsvd0[3], op_inv;
	__be32 lkey, va_63_32, va_31_3_fail_act;
} __FLEXIO_ENTRY;

struct flexio_dev_wqe_wait_on_data_data_seg {
	uint64_t data;
	__be64 data_mask;
} __FLEXIO_ENTRY;

/* A datagram's address takes three segments, one of each form. */
struct flexio_dev_wqe_datagram_seg {
	union {
		struct {
			union {
				__be64 dc_key;
				struct {
					__be32 qkey, reserved;
				} qkey;
			} key;
			__be32 ext_dqp_dct;
			uint8_t stat_rate_sl, fl_mlid;
			__be16 rlid;
		} s1;
		struct {
			uint8_t reserved0[4], rmac[6], tclass, hop_limit;
			__be32 grh_gid_fl;
		} s2;
		struct {
			uint8_t rgid[16];
		} s3;
	};
} __FLEXIO_ENTRY;

union flexio_dev_sqe_seg {
	struct flexio_dev_wqe_ctrl_seg ctrl;
	struct flexio_dev_wqe_eth_seg eth;
	struct flexio_dev_wqe_mem_ptr_send_data_seg mem_ptr_send_data;
	struct flexio_dev_wqe_inline_send_data_seg inline_send_data;
	struct flexio_dev_wqe_inline_data_seg inline_data;
	struct flexio_dev_wqe_rdma_seg rdma;
	struct flexio_dev_wqe_atomic_seg atomic;
	struct flexio_dev_wqe_transpose_seg transpose;
	struct flexio_dev_wqe_shared_receive_seg shared_receive;
	struct flexio_dev_wqe_wait_on_data_seg wait_on_data;
	struct flexio_dev_wqe_wait_on_data_data_seg wait_on_data_data;
	/* NVIDIA's header spells it this way. */
	struct flexio_dev_wqe_datagram_seg adres_vector;
};

_Static_assert(sizeof(union flexio_dev_sqe_seg) == 16, "a segment has 16 bytes");
_Static_assert(sizeof(struct flexio_dev_cqe64) == 64, "a CQE has 64 bytes");
_Static_assert(sizeof(struct flexio_dev_eqe) == 64, "an EQE has 64 bytes");
