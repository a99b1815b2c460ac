/* The device's queue entries, held against rdma-core's. It only has to compile, for the host. */

#include <infiniband/mlx5dv.h>
#include <stddef.h>

/* Linux spells this type differently. */
#define __be64 device_be64
#include <libflexio-dev/flexio_dev_queue_types.h>

#define SAME(ours, field, theirs, their_field)                                                        \
	_Static_assert(offsetof(struct flexio_dev_##ours, field) == offsetof(struct mlx5_##theirs, their_field) && \
		       sizeof(((struct flexio_dev_##ours *)0)->field) == sizeof(((struct mlx5_##theirs *)0)->their_field), #field)

SAME(cqe64, srqn_uidx, cqe64, srqn_uidx);
SAME(cqe64, imm_inval_pkey, cqe64, imm_inval_pkey);
SAME(cqe64, byte_cnt, cqe64, byte_cnt);
SAME(cqe64, vendor_err_synd, err_cqe, vendor_err_synd);
SAME(cqe64, syndrome, err_cqe, syndrome);
SAME(cqe64, qpn, cqe64, sop_drop_qpn);
SAME(cqe64, wqe_counter, cqe64, wqe_counter);
SAME(cqe64, op_own, cqe64, op_own);
SAME(wqe_ctrl_seg, qpn_ds, wqe_ctrl_seg, qpn_ds);
SAME(wqe_ctrl_seg, general_id, wqe_ctrl_seg, imm);
SAME(wqe_eth_seg, mss, wqe_eth_seg, mss);
SAME(wqe_eth_seg, inline_hdr_bsz, wqe_eth_seg, inline_hdr_sz);
SAME(wqe_rcv_data_seg, lkey, wqe_data_seg, lkey);
SAME(wqe_mem_ptr_send_data_seg, addr, wqe_data_seg, addr);
SAME(wqe_rdma_seg, rkey, wqe_raddr_seg, rkey);
SAME(wqe_atomic_seg, compare_data, wqe_atomic_seg, compare);
SAME(wqe_shared_receive_seg, next_wqe_index, wqe_srq_next_seg, next_wqe_index);
SAME(wqe_datagram_seg, s1.ext_dqp_dct, wqe_av, dqp_dct);
SAME(wqe_datagram_seg, s1.rlid, wqe_av, rlid);
