/* Doorbells, and reading and writing queue entries. Nothing here fences. */

#pragma once
#pragma clang system_header

#include <libflexio-dev/flexio_dev.h>
#include <libflexio-dev/flexio_dev_dpa_arch.h>
#include <libflexio-dev/flexio_dev_endianity.h>
#include <libflexio-dev/flexio_dev_queue_types.h>

/* Doorbells */

typedef enum flexio_dev_cc_db_next_act {
	CC_DB_NEXT_ACT_SINGLE = 0,
	CC_DB_NEXT_ACT_MULTIPLE = 1,
	CC_DB_NEXT_ACT_FW = 2,
} flexio_dev_cc_db_next_act_t;

#define __FLEXIO_LIST(...) __VA_ARGS__

/* Each also has its form of before 24.10, which takes the context first and gives a status. */
#define __FLEXIO_DOORBELL(name, parameters, which, high, low)                                         \
	__FLEXIO_OVERLOAD void name parameters                                                        \
	{                                                                                             \
		__dpa_outbox_write(which, high, low);                                                 \
	}                                                                                             \
	__FLEXIO_OVERLOAD flexio_dev_status_t name(struct flexio_dev_thread_ctx *context, __FLEXIO_LIST parameters) \
	{                                                                                             \
		__dpa_outbox_write(which, high, low);                                                 \
		return FLEXIO_DEV_STATUS_SUCCESS;                                                     \
	}

#define __FLEXIO_LOW(bits, value) ((value) & ((1u << (bits)) - 1))

/* The index is that of the next free block. */
__FLEXIO_DOORBELL(flexio_dev_qp_sq_ring_db, (uint16_t index, uint32_t queue), __DPA_SXD_DB, queue, index)
/* Asks for one event, for a completion after the first `index`. */
__FLEXIO_DOORBELL(flexio_dev_cq_arm, (uint32_t index, uint32_t cq), __DPA_CQ_DB, __FLEXIO_LOW(24, index), cq)
__FLEXIO_DOORBELL(flexio_dev_eq_update_ci, (uint32_t index, uint32_t eq), __DPA_EQ_DB_NO_REARM,
		  __FLEXIO_LOW(26, index), eq)
/* Puts an empty completion on a CQ. */
__FLEXIO_DOORBELL(flexio_dev_zcqe_gen, (uint32_t cq), __DPA_RXT_DB, 0, cq)
__FLEXIO_DOORBELL(flexio_dev_db_ctx_arm, (uint32_t queue, uint32_t id), __DPA_EMU_CAP, id, queue)
__FLEXIO_DOORBELL(flexio_dev_db_ctx_force_trigger, (uint32_t cq, uint32_t id), __DPA_EMU_CAP_TRIGGER, id, cq)
__FLEXIO_DOORBELL(flexio_dev_cc_ring_db,
		  (uint16_t queue, uint32_t rate, uint32_t rtt_request, enum flexio_dev_cc_db_next_act next),
		  __DPA_CC_DB, (uint32_t)queue << 16 | next << 2 | (rtt_request & 1), rate)

#define flexio_dev_msix_send flexio_dev_zcqe_gen

__DPA_INLINE void flexio_dev_cc_ring_db_low64bit(uint64_t value)
{
	*__dpa_outbox(__DPA_CC_DB) = value;
}

__DPA_INLINE void flexio_dev_cc_ring_db_high64bit(uint64_t value)
{
	*__dpa_outbox(__DPA_CC_DB_MSB) = value;
}

__DPA_INLINE uint32_t flexio_dev_read_db_value(uint64_t id)
{
	__dpa_outbox_write(__DPA_RXC_RD, 0, __FLEXIO_LOW(26, id) << 2);
	return *__dpa_outbox(__DPA_BUFFER);
}

/* Doorbell records. The NIC is sure to see one only after the next write-back. */

__DPA_INLINE flexio_dev_status_t flexio_dev_dbr_cq_set_ci(uint32_t *record, uint32_t index)
{
	*(volatile uint32_t *)record = cpu_to_be32(__FLEXIO_LOW(24, index));
	return FLEXIO_DEV_STATUS_SUCCESS;
}

__DPA_INLINE flexio_dev_status_t flexio_dev_dbr_rq_inc_pi(uint32_t *record)
{
	*(volatile uint32_t *)record = cpu_to_be32(__FLEXIO_LOW(16, be32_to_cpu(*record) + 1));
	return FLEXIO_DEV_STATUS_SUCCESS;
}

/* Readers */

#define __FLEXIO_READER(result, name, type, value)                                    \
	__DPA_INLINE result flexio_dev_##name(const volatile struct flexio_dev_##type *entry) \
	{                                                                             \
		return value;                                                         \
	}

__FLEXIO_READER(uint8_t, cqe_get_owner, cqe64, entry->op_own & 1)
__FLEXIO_READER(uint8_t, cqe_get_type, cqe64, entry->op_own >> 2 & 3)
__FLEXIO_READER(uint8_t, cqe_get_opcode, cqe64, entry->op_own >> 4)
__FLEXIO_READER(uint16_t, cqe_get_wqe_counter, cqe64, be16_to_cpu(entry->wqe_counter))
__FLEXIO_READER(uint32_t, cqe_get_byte_cnt, cqe64, be32_to_cpu(entry->byte_cnt))
__FLEXIO_READER(uint16_t, cqe_get_csum_ok, cqe64, be16_to_cpu(entry->csum_ok))
__FLEXIO_READER(uint32_t, cqe_get_qpn, cqe64, __FLEXIO_LOW(24, be32_to_cpu(entry->qpn)))
__FLEXIO_READER(uint32_t, cqe_get_user_index, cqe64, __FLEXIO_LOW(24, be32_to_cpu(entry->srqn_uidx)))
__FLEXIO_READER(uint32_t, cqe_get_err_synd, cqe64, entry->syndrome)
__FLEXIO_READER(uint32_t, cqe_get_hw_err_synd, cqe64, entry->hw_err_syndrome)
__FLEXIO_READER(uint32_t, cqe_get_vendor_err_synd, cqe64, entry->vendor_err_synd)
__FLEXIO_READER(uint8_t, comp_cqe_is_comp_cqe_array, cqe64, flexio_dev_cqe_get_type(entry) == 3)
__FLEXIO_READER(uint8_t, comp_cqe_get_num_comp_cqes, cqe64, (entry->op_own >> 4) + 1)
__FLEXIO_READER(uint8_t, comp_cqe_get_validity_byte, cqe64, entry->validity_iteration_count)
__FLEXIO_READER(void *, rwqe_get_addr, wqe_rcv_data_seg, (void *)be64_to_cpu(entry->addr))
__FLEXIO_READER(uint8_t, eqe_get_owner, eqe, entry->owner & 1)
__FLEXIO_READER(uint32_t, eqe_get_cqn, eqe, __FLEXIO_LOW(24, be32_to_cpu(entry->event_data.cqn)))

/* Not swapped. */
__DPA_INLINE uint64_t flexio_dev_comp_cqe_get_comp_cqe(const volatile struct flexio_dev_cqe64 *cqe, int index)
{
	return ((const volatile struct flexio_dev_mini_cqe64 *)cqe)->mini_cqe[index];
}

#define FLEXIO_DEV_COMP_CQE_GET_RX_HASH_RESULT(mini) be32_to_cpu((uint32_t)(mini))

__DPA_INLINE void flexio_dev_comp_cq_init(struct flexio_dev_cqe64 *ring, int count, uint8_t validity)
{
	for (int i = 0; i < count; i++)
		ring[i].validity_iteration_count = validity;
}

/* Writers */

enum {
	MLX5_CTRL_SEG_OPCODE_NOP = 0x00,
	MLX5_CTRL_SEG_OPCODE_SND_INV = 0x01,
	MLX5_CTRL_SEG_OPCODE_RDMA_WRITE = 0x08,
	MLX5_CTRL_SEG_OPCODE_RDMA_WRITE_WITH_IMMEDIATE = 0x09,
	MLX5_CTRL_SEG_OPCODE_SEND = 0x0a,
	MLX5_CTRL_SEG_OPCODE_SEND_WITH_IMMEDIATE = 0x0b,
	MLX5_CTRL_SEG_OPCODE_LSO = 0x0e,
	MLX5_CTRL_SEG_OPCODE_WAIT = 0x0f,
	MLX5_CTRL_SEG_OPCODE_RDMA_READ = 0x10,
	MLX5_CTRL_SEG_OPCODE_ATOMIC_COMPARE_AND_SWAP = 0x11,
	MLX5_CTRL_SEG_OPCODE_ATOMIC_FETCH_AND_ADD = 0x12,
	MLX5_CTRL_SEG_OPCODE_ATOMIC_MASKED_COMPARE_AND_SWAP = 0x14,
	MLX5_CTRL_SEG_OPCODE_ATOMIC_MASKED_FETCH_AND_ADD = 0x15,
	MLX5_CTRL_SEG_OPCODE_RECEIVE_EN = 0x16,
	MLX5_CTRL_SEG_OPCODE_SEND_EN = 0x17,
	MLX5_CTRL_SEG_OPCODE_SET_PSV = 0x20,
	MLX5_CTRL_SEG_OPCODE_GET_PSV = 0x21,
	MLX5_CTRL_SEG_OPCODE_CHECK_PSV = 0x22,
	MLX5_CTRL_SEG_OPCODE_DUMP = 0x23,
	MLX5_CTRL_SEG_OPCODE_UMR = 0x25,
	MLX5_CTRL_SEG_OPCODE_RGET_PSV = 0x26,
	MLX5_CTRL_SEG_OPCODE_RCHECK_PSV = 0x27,
	MLX5_CTRL_SEG_OPCODE_TAG_MATCHING = 0x28,
	MLX5_CTRL_SEG_OPCODE_ENHANCED_MPSW = 0x29,
	MLX5_CTRL_SEG_OPCODE_QOS_REMAP = 0x2a,
	MLX5_CTRL_SEG_OPCODE_FLOW_TABLE_ACCESS = 0x2c,
	MLX5_CTRL_SEG_OPCODE_ACCESS_ASO = 0x2d,
	MLX5_CTRL_SEG_OPCODE_MMO = 0x2f,
	MLX5_CTRL_SEG_OPCODE_LOAD_REMOTE_MICRO_APP = 0x30,
	MLX5_CTRL_SEG_OPCODE_STORE_REMOTE_MICRO_APP = 0x31,
	MLX5_CTRL_SEG_OPCODE_LOCAL_MMO = 0x32,
};

enum {
	MLX5_CTRL_SEGMENT_OPC_MOD_LOCAL_MMO_TRANSPOSE = 0,
	MLX5_CTRL_SEGMENT_OPC_MOD_LOCAL_MMO_LOCAL_DMA = 1,
	MLX5_CTRL_SEGMENT_OPC_MOD_WAIT_ON_DATA = 1,
};

/* A kind's name of 25.01, and that of 25.10. */
#define __FLEXIO_KIND(name, value) FLEXIO_CTRL_SEG_##name = value, FLEXIO_CTRL_SEG_TYPE_##name = value

typedef enum flexio_ctrl_seg {
	__FLEXIO_KIND(SEND_EN, 0),
	__FLEXIO_KIND(SEND_RC, 1),
	__FLEXIO_KIND(SEND_UC, 1),
	__FLEXIO_KIND(SEND_UD, 2),
	__FLEXIO_KIND(LDMA, 3),
	__FLEXIO_KIND(RDMA_WRITE, 4),
	__FLEXIO_KIND(RDMA_READ, 5),
	__FLEXIO_KIND(LSO, 6),
	__FLEXIO_KIND(NOP, 7),
	__FLEXIO_KIND(RDMA_WRITE_IMM, 8),
	__FLEXIO_KIND(TRANSPOSE, 9),
	__FLEXIO_KIND(WAIT_ON_DATA, 10),
	__FLEXIO_KIND(ATOMIC_COMPARE_AND_SWAP, 11),
	__FLEXIO_KIND(ATOMIC_FETCH_AND_ADD, 12),
} flexio_ctrl_seg_t;

/* `mode` is a cq_ce_mode. */
__DPA_INLINE flexio_dev_status_t flexio_dev_swqe_seg_ctrl_set(union flexio_dev_sqe_seg *segment, uint32_t index,
							      uint32_t queue, uint32_t mode, enum flexio_ctrl_seg kind)
{
	static const struct {
		uint32_t opcode, segments, modifier;
	} kinds[] = {
		[FLEXIO_CTRL_SEG_SEND_EN] = { MLX5_CTRL_SEG_OPCODE_SEND, 3 },
		[FLEXIO_CTRL_SEG_SEND_RC] = { MLX5_CTRL_SEG_OPCODE_SEND, 2 },
		[FLEXIO_CTRL_SEG_SEND_UD] = { MLX5_CTRL_SEG_OPCODE_SEND, 3 },
		[FLEXIO_CTRL_SEG_LDMA] = { MLX5_CTRL_SEG_OPCODE_LOCAL_MMO, 4, MLX5_CTRL_SEGMENT_OPC_MOD_LOCAL_MMO_LOCAL_DMA },
		[FLEXIO_CTRL_SEG_RDMA_WRITE] = { MLX5_CTRL_SEG_OPCODE_RDMA_WRITE, 3 },
		[FLEXIO_CTRL_SEG_RDMA_READ] = { MLX5_CTRL_SEG_OPCODE_RDMA_READ, 3 },
		[FLEXIO_CTRL_SEG_LSO] = { MLX5_CTRL_SEG_OPCODE_LSO, 4 },
		[FLEXIO_CTRL_SEG_NOP] = { MLX5_CTRL_SEG_OPCODE_NOP, 1 },
		[FLEXIO_CTRL_SEG_RDMA_WRITE_IMM] = { MLX5_CTRL_SEG_OPCODE_RDMA_WRITE_WITH_IMMEDIATE, 3 },
		[FLEXIO_CTRL_SEG_TRANSPOSE] = { MLX5_CTRL_SEG_OPCODE_LOCAL_MMO, 4 },
		[FLEXIO_CTRL_SEG_WAIT_ON_DATA] = { MLX5_CTRL_SEG_OPCODE_WAIT, 3, MLX5_CTRL_SEGMENT_OPC_MOD_WAIT_ON_DATA },
		[FLEXIO_CTRL_SEG_ATOMIC_COMPARE_AND_SWAP] = { MLX5_CTRL_SEG_OPCODE_ATOMIC_COMPARE_AND_SWAP, 4 },
		[FLEXIO_CTRL_SEG_ATOMIC_FETCH_AND_ADD] = { MLX5_CTRL_SEG_OPCODE_ATOMIC_FETCH_AND_ADD, 4 },
	};

	if (kind >= sizeof(kinds) / sizeof(*kinds))
		return FLEXIO_DEV_STATUS_FAILED;
	segment->ctrl = (struct flexio_dev_wqe_ctrl_seg){
		cpu_to_be32(kinds[kind].modifier << 24 | __FLEXIO_LOW(16, index) << 8 | kinds[kind].opcode),
		cpu_to_be32(queue << 8 | kinds[kind].segments),
		cpu_to_be32(mode << 2),
	};
	return FLEXIO_DEV_STATUS_SUCCESS;
}

__DPA_INLINE flexio_dev_status_t flexio_dev_swqe_seg_eth_set(union flexio_dev_sqe_seg *segment, uint16_t flags,
							     uint16_t mss, uint16_t inline_size, const uint8_t *start)
{
	segment->eth.rsvd0 = segment->eth.rsvd2 = 0;
	segment->eth.cs_swp_flags = cpu_to_be16(flags);
	segment->eth.mss = cpu_to_be16(mss);
	segment->eth.inline_hdr_bsz = cpu_to_be16(inline_size);
	if (start)
		__builtin_memcpy(segment->eth.inline_hdrs, start, 2);
	return FLEXIO_DEV_STATUS_SUCCESS;
}

__DPA_INLINE flexio_dev_status_t flexio_dev_swqe_seg_mem_ptr_data_set(union flexio_dev_sqe_seg *segment,
								      uint32_t size, uint32_t key, uint64_t address)
{
	segment->mem_ptr_send_data.byte_count = cpu_to_be32(size);
	segment->mem_ptr_send_data.lkey = cpu_to_be32(key);
	segment->mem_ptr_send_data.addr = cpu_to_be64(address);
	return FLEXIO_DEV_STATUS_SUCCESS;
}

__DPA_INLINE flexio_dev_status_t flexio_dev_swqe_seg_rdma_set(union flexio_dev_sqe_seg *segment, uint32_t key,
							      uint64_t address)
{
	segment->rdma.raddr = cpu_to_be64(address);
	segment->rdma.rkey = cpu_to_be32(key);
	return FLEXIO_DEV_STATUS_SUCCESS;
}

/* It reads three words, whatever the size. */
__DPA_INLINE flexio_dev_status_t flexio_dev_swqe_seg_inline_data_set(union flexio_dev_sqe_seg *segment,
								     uint32_t size, const uint32_t *data)
{
	segment->inline_send_data.byte_count = cpu_to_be32(size | 1u << 31);
	for (int i = 0; i < 3; i++)
		segment->inline_send_data.data_and_padding[i] = data[i];
	return FLEXIO_DEV_STATUS_SUCCESS;
}

__DPA_INLINE flexio_dev_status_t flexio_dev_swqe_seg_atomic_set(union flexio_dev_sqe_seg *segment,
								uint64_t swap_or_add, uint64_t compare)
{
	segment->atomic.swap_or_add_data = cpu_to_be64(swap_or_add);
	segment->atomic.compare_data = cpu_to_be64(compare);
	return FLEXIO_DEV_STATUS_SUCCESS;
}

__DPA_INLINE flexio_dev_status_t flexio_dev_swqe_seg_shared_receive_set(union flexio_dev_sqe_seg *segment,
									uint16_t next, uint8_t signature)
{
	segment->shared_receive.next_wqe_index = cpu_to_be16(next);
	segment->shared_receive.signature = signature;
	return FLEXIO_DEV_STATUS_SUCCESS;
}

__DPA_INLINE flexio_dev_status_t flexio_dev_swqe_seg_transpose_set(union flexio_dev_sqe_seg *segment,
								   uint8_t element_size, uint8_t columns, uint8_t rows)
{
	segment->transpose.element_size = element_size;
	segment->transpose.num_of_cols = columns;
	segment->transpose.num_of_rows = rows;
	return FLEXIO_DEV_STATUS_SUCCESS;
}

__DPA_INLINE void flexio_dev_swqe_seg_av1_set(union flexio_dev_sqe_seg *segment, uint32_t qkey, uint32_t queue,
					      uint8_t extension, uint8_t stat_rate_sl, uint8_t fl_mlid, uint16_t rlid)
{
	segment->adres_vector.s1.key.qkey.qkey = cpu_to_be32(qkey);
	segment->adres_vector.s1.key.qkey.reserved = 0;
	segment->adres_vector.s1.ext_dqp_dct = cpu_to_be32((uint32_t)extension << 31 | queue);
	segment->adres_vector.s1.stat_rate_sl = stat_rate_sl;
	segment->adres_vector.s1.fl_mlid = fl_mlid;
	segment->adres_vector.s1.rlid = cpu_to_be16(rlid);
}

__DPA_INLINE void flexio_dev_swqe_seg_av2_set(union flexio_dev_sqe_seg *segment, const uint8_t *mac,
					      uint8_t traffic_class, uint8_t hop_limit, uint32_t grh_gid_fl)
{
	__builtin_memcpy(segment->adres_vector.s2.rmac, mac, 6);
	segment->adres_vector.s2.tclass = traffic_class;
	segment->adres_vector.s2.hop_limit = hop_limit;
	segment->adres_vector.s2.grh_gid_fl = cpu_to_be32(grh_gid_fl);
}

__DPA_INLINE void flexio_dev_swqe_seg_av3_set(union flexio_dev_sqe_seg *segment, const uint8_t *gid)
{
	__builtin_memcpy(segment->adres_vector.s3.rgid, gid, 16);
}

__DPA_INLINE flexio_dev_status_t flexio_dev_swqe_seg_wait_on_data_set(union flexio_dev_sqe_seg *segment,
								      uint8_t operation, uint8_t invert, uint32_t key,
								      uint64_t address, uint8_t on_failure)
{
	segment->wait_on_data.op_inv = (invert & 1) << 4 | (operation & 15);
	segment->wait_on_data.lkey = cpu_to_be32(key);
	segment->wait_on_data.va_63_32 = cpu_to_be32(address >> 32);
	segment->wait_on_data.va_31_3_fail_act = cpu_to_be32((address & ~7) | (on_failure & 7));
	return FLEXIO_DEV_STATUS_SUCCESS;
}

/* Only the mask is swapped. */
__DPA_INLINE flexio_dev_status_t flexio_dev_swqe_seg_wait_on_data_data_set(union flexio_dev_sqe_seg *segment,
									   uint64_t data, uint64_t mask)
{
	segment->wait_on_data_data.data = data;
	segment->wait_on_data_data.data_mask = cpu_to_be64(mask);
	return FLEXIO_DEV_STATUS_SUCCESS;
}
