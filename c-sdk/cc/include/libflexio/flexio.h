/* libflexio 25.01, for hosts without DOCA. docs/from-c.md says what each call is for. */

#pragma once

#include <infiniband/mlx5dv.h>
#include <infiniband/verbs.h>
#include <libflexio/flexio_msg_levels.h>
#include <libflexio/flexio_ver.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#if defined(FLEXIO_VER_USED) && FLEXIO_VER_USED == FLEXIO_VER_LATEST
#undef FLEXIO_VER_USED
#endif
#ifndef FLEXIO_VER_USED
#define FLEXIO_VER_USED FLEXIO_CURRENT_VERSION
#endif

#ifdef __cplusplus
extern "C" {
#endif

#define FLEXIO_MAX_NAME_LEN 256

/* Failures come back negated, so compare with success alone. */
typedef enum flexio_status {
	FLEXIO_STATUS_SUCCESS = 0,
	FLEXIO_STATUS_FAILED = 1,
	FLEXIO_STATUS_TIMEOUT = 2,
	FLEXIO_STATUS_FATAL_ERR = 3,
} flexio_status;

/* An address on the device. */
typedef uint64_t flexio_uintptr_t;
typedef uint32_t flexio_uar_device_id;
typedef uint8_t flexio_msg_dev_level;
/* The host's stand-in for a function on the device. Only its address counts. */
typedef void flexio_func_t(void);
typedef void flexio_func_arg_pack_fn_t(void *buffer, va_list arguments);

struct flexio_app;
struct flexio_cmdq;
struct flexio_cq;
struct flexio_event_handler;
struct flexio_mkey;
struct flexio_msg_stream;
struct flexio_outbox;
struct flexio_process;
struct flexio_qp;
struct flexio_rmp;
struct flexio_rq;
struct flexio_sq;
struct flexio_sq_tis;
struct flexio_thread;
struct flexio_transport_domain;
struct flexio_uar;
struct flexio_window;

/* The library. Setting a version is once for each host process. */

enum flexio_hw_model_id {
	FLEXIO_HW_MODEL_DEF = 0,
	FLEXIO_HW_MODEL_CX7 = 1,
	FLEXIO_HW_MODEL_BF3 = 2,
	FLEXIO_HW_MODEL_CX8 = 3,
	FLEXIO_HW_MODEL_CX9 = 4,
	FLEXIO_HW_MODEL_NA = 0xffff,
};

enum flexio_log_lvl {
	FLEXIO_LOG_LVL_ERR = 0,
	FLEXIO_LOG_LVL_WARN = 1,
	FLEXIO_LOG_LVL_INFO = 2,
	FLEXIO_LOG_LVL_DBG = 3,
};

enum flexio_log_lvl flexio_log_lvl_set(enum flexio_log_lvl);
flexio_status flexio_version_set(uint64_t version);
enum flexio_hw_model_id flexio_hw_model_id_get(struct ibv_context *);

/* Apps. The stub that dpacc writes makes one before `main`. */

struct flexio_app_attr {
	uint64_t *flexio_dev_versions;
	size_t flexio_dev_versions_len_size;
	uint64_t dpa_api_version;
	const char *app_name;
	void *app_ptr;
	size_t app_bsize;
	void *sig_ptr;
	size_t sig_bsize;
};

struct flexio_app_select_attr {
	const char *app_name;
	enum flexio_hw_model_id hw_model_id;
	struct ibv_context *ibv_ctx;
};

flexio_status flexio_app_get_list(struct flexio_app ***, uint32_t *count);
flexio_status flexio_app_list_free(struct flexio_app **);
flexio_status flexio_app_create(struct flexio_app_attr *, struct flexio_app **);
flexio_status flexio_app_hw_model_register(struct flexio_app *, enum flexio_hw_model_id);
flexio_status flexio_app_destroy(struct flexio_app *);
flexio_status flexio_app_get(struct flexio_app_select_attr *, struct flexio_app **);
flexio_status flexio_func_pup_register(struct flexio_app *, const char *name, const char *unpack_name,
				       flexio_func_t *function, size_t size, flexio_func_arg_pack_fn_t *pack);
flexio_status flexio_func_register(struct flexio_app *, const char *name, flexio_func_t **function);
flexio_status flexio_func_get_register_info(struct flexio_app *, flexio_func_t *function, uint32_t *has_pack,
					    char *name, char *unpack_name, size_t name_size, size_t *size,
					    flexio_func_arg_pack_fn_t **pack, flexio_uintptr_t *address,
					    flexio_uintptr_t *unpack_address);
flexio_status flexio_app_get_elf(struct flexio_app *, uint64_t *to, size_t size);
const char *flexio_app_get_name(struct flexio_app *);
size_t flexio_app_get_elf_size(struct flexio_app *);

/* Memory. Sizes round up to 64 bytes, and new memory is not cleared. */

enum flexio_memtype {
	FLEXIO_MEMTYPE_DPA = 0,
	FLEXIO_MEMTYPE_HOST = 1,
};

struct flexio_qmem {
	enum flexio_memtype memtype;
	union {
		flexio_uintptr_t daddr;
		uint64_t humem_offset;
	};
	uint32_t umem_id;
};

struct flexio_mem {
	enum flexio_memtype mem_type;
	union {
		flexio_uintptr_t daddr;
		uintptr_t haddr;
	};
};

struct flexio_heap_mem_info {
	uint64_t base_addr;
	size_t size;
	size_t requested;
	size_t allocated;
};

struct flexio_mkey_attr {
	struct ibv_pd *pd;
	flexio_uintptr_t daddr;
	size_t len;
	int access;
};

flexio_status flexio_buf_dev_alloc(struct flexio_process *, size_t size, flexio_uintptr_t *address);
flexio_status flexio_buf_dev_free(struct flexio_process *, flexio_uintptr_t address);
flexio_status flexio_host2dev_memcpy(struct flexio_process *, void *from, size_t size, flexio_uintptr_t to);
flexio_status flexio_memcpy(struct flexio_process *, struct flexio_mem *from, struct flexio_mem *to, size_t size);
flexio_status flexio_buf_dev_memset(struct flexio_process *, int byte, size_t size, flexio_uintptr_t to);
flexio_status flexio_copy_from_host(struct flexio_process *, void *from, size_t size, flexio_uintptr_t *address);
flexio_status flexio_recoverable_buf_dev_alloc(struct flexio_process *, size_t size, uint32_t key,
					       flexio_uintptr_t *address);
flexio_status flexio_process_mem_info_get(const struct flexio_process *, struct flexio_heap_mem_info *);
flexio_status flexio_device_mkey_create(struct flexio_process *, struct flexio_mkey_attr *, struct flexio_mkey **);
flexio_status flexio_device_mkey_destroy(struct flexio_mkey *);
flexio_status flexio_window_create(struct flexio_process *, struct ibv_pd *, struct flexio_window **);
flexio_status flexio_window_destroy(struct flexio_window *);
uint32_t flexio_window_get_id(struct flexio_window *);
uint32_t flexio_mkey_get_id(struct flexio_mkey *);

/* Processes. A call is abandoned after about 6 s. */

struct flexio_process_attr {
	struct ibv_pd *pd;
	int en_pcc;
	const char *name;
};

flexio_status flexio_process_call(struct flexio_process *, flexio_func_t *function, uint64_t *result, ...);
flexio_status flexio_process_create(struct ibv_context *, struct flexio_app *, const struct flexio_process_attr *,
				    struct flexio_process **);
flexio_status flexio_process_error_handler_set(struct flexio_process *, flexio_func_t *handler);
flexio_status flexio_coredump_create(struct flexio_process *, const char *path);
flexio_status flexio_crash_data(struct flexio_process *, const char *path);
flexio_status flexio_process_destroy(struct flexio_process *);
int flexio_err_handler_fd(struct flexio_process *);
int flexio_err_status_get(struct flexio_process *);
struct flexio_uar *flexio_process_get_uar(struct flexio_process *);
struct ibv_pd *flexio_process_get_pd(struct flexio_process *);
uint32_t flexio_process_get_dumem_id(struct flexio_process *);
uint64_t flexio_process_udbg_token_get(struct flexio_process *);

/* Event handlers. Running one wakes nobody: its first event does. */

enum flexio_affinity_type {
	FLEXIO_AFFINITY_NONE = 0,
	FLEXIO_AFFINITY_STRICT = 1,
	FLEXIO_AFFINITY_GROUP = 2,
};

struct flexio_affinity {
	enum flexio_affinity_type type;
	uint32_t id;
};

struct flexio_event_handler_attr {
	flexio_func_t *host_stub_func;
	int continuable;
	uint64_t arg;
	flexio_uintptr_t thread_local_storage_daddr;
	struct flexio_affinity affinity;
	const char *name;
};

flexio_status flexio_event_handler_create(struct flexio_process *, struct flexio_event_handler_attr *,
					  struct flexio_event_handler **);
flexio_status flexio_event_handler_destroy(struct flexio_event_handler *);
flexio_status flexio_event_handler_run(struct flexio_event_handler *, uint64_t argument);
uint32_t flexio_event_handler_get_activation_id(struct flexio_event_handler *);
struct flexio_thread *flexio_event_handler_get_thread(struct flexio_event_handler *);
uint32_t flexio_event_handler_get_id(struct flexio_event_handler *);
uint32_t flexio_event_handler_get_obj_id(struct flexio_event_handler *);
struct mlx5dv_devx_obj *flexio_event_handler_get_thread_obj(struct flexio_event_handler *);

/* Doorbell pages */

struct flexio_outbox_attr {
	struct flexio_uar *uar;
	uint32_t en_pcc;
};

flexio_status flexio_uar_create(struct flexio_process *, struct flexio_uar **);
flexio_status flexio_uar_destroy(struct flexio_uar *);
flexio_status flexio_outbox_create(struct flexio_process *, struct flexio_outbox_attr *, struct flexio_outbox **);
flexio_status flexio_outbox_destroy(struct flexio_outbox *);
struct flexio_uar *flexio_outbox_get_uar(struct flexio_outbox *);
flexio_status flexio_uar_extend(struct flexio_uar *, struct ibv_context *, struct flexio_uar **);
flexio_uar_device_id flexio_uar_get_extended_id(struct flexio_uar *);
uint32_t flexio_uar_get_id(struct flexio_uar *);
uint32_t flexio_outbox_get_id(struct flexio_outbox *);

/* Completion queues. The caller allocates each ring and record, fills them, and frees them. */

enum {
	FLEXIO_CQ_ELEMENT_TYPE_DPA_THREAD = 0,
	FLEXIO_CQ_ELEMENT_TYPE_EXT_EQ = 2,
	FLEXIO_CQ_ELEMENT_TYPE_NON_DPA_CQ = 8,
	FLEXIO_CQ_ELEMENT_TYPE_DPA_MSIX_EMULATED_CQ = 9,
};

enum flexio_cqe_comp_type {
	FLEXIO_CQE_COMP_NONE = 0,
	FLEXIO_CQE_COMP_ENABLE = 2,
};

enum flexio_cqe_comp_format {
	FLEXIO_CQE_FORMAT_RESP_BYTECOUNT_HASH = 0,
	FLEXIO_CQE_FORMAT_RESP_BYTECOUNT_CKSUM = 1,
	FLEXIO_CQE_FORMAT_RESP_FLOW_TAG = 2,
	FLEXIO_CQE_FORMAT_RESP_BYTECOUNT_CKSUM_STRIDE_INDEX = 3,
	FLEXIO_CQE_FORMAT_RESP_L3_L4_INFO = 4,
};

enum flexio_cq_period_mode {
	FLEXIO_CQ_PERIOD_MODE_EVENT = 0,
	FLEXIO_CQ_PERIOD_MODE_CQE = 1,
};

struct flexio_cq_attr {
	uint8_t log_cq_depth;
	uint8_t element_type;
	union {
		uint32_t emulated_eqn;
		struct flexio_thread *thread;
	};
	uint32_t uar_id;
	void *uar_base_addr;
	enum flexio_cqe_comp_type cqe_comp_type;
	enum flexio_cqe_comp_format cqe_comp_format;
	enum flexio_cq_period_mode cq_period_mode;
	uint16_t cq_period;
	uint16_t cq_max_count;
	bool no_arm;
	bool cc;
	uint8_t overrun_ignore;
	uint8_t always_armed;
	struct flexio_qmem cq_ring_qmem;
	flexio_uintptr_t cq_dbr_daddr;
};

flexio_status flexio_cq_create(struct flexio_process *, struct ibv_context *, const struct flexio_cq_attr *,
			       struct flexio_cq **);
flexio_status flexio_cq_destroy(struct flexio_cq *);
struct mlx5dv_devx_obj *flexio_cq_get_obj(struct flexio_cq *);
flexio_status flexio_cq_query_moderation(struct flexio_cq *, uint16_t *max_count, uint16_t *period, uint16_t *mode);
flexio_status flexio_cq_modify_moderation(struct flexio_cq *, uint16_t max_count, uint16_t period, uint16_t mode);
uint32_t flexio_cq_get_cq_num(struct flexio_cq *);

/* Ethernet queues */

enum flexio_wq_type {
	FLEXIO_WQ_TYPE_LINKED_LIST = 0,
	FLEXIO_WQ_TYPE_CYCLIC = 1,
};

enum flexio_wq_end_pad_mode {
	FLEXIO_WQ_END_PAD_NONE = 0,
	FLEXIO_WQ_END_PAD_ALIGN = 1,
};

struct flexio_wq_sq_attr {
	uint8_t allow_multi_pkt_send_wqe;
	struct flexio_sq_tis *tis;
};

struct flexio_wq_rq_attr {
	enum flexio_wq_type wq_type;
	enum flexio_wq_end_pad_mode end_pad_mode;
	struct flexio_transport_domain *td;
	uint8_t vlan_strip_disable;
};

struct flexio_wq_attr {
	uint8_t log_wq_stride;
	uint8_t log_wq_depth;
	uint32_t uar_id;
	uint32_t user_index;
	struct ibv_pd *pd;
	union {
		struct flexio_wq_sq_attr sq;
		struct flexio_wq_rq_attr rq;
	};
	struct flexio_qmem wq_ring_qmem;
	struct flexio_qmem wq_dbr_qmem;
};

flexio_status flexio_rq_create_cross_dev(struct flexio_process *, struct ibv_context *, uint32_t cq,
					 const struct flexio_wq_attr *, struct flexio_rq **);
flexio_status flexio_rq_create(struct flexio_process *, struct ibv_context *, uint32_t cq,
			       const struct flexio_wq_attr *, struct flexio_rq **);
flexio_status flexio_rq_set_err_state(struct flexio_rq *);
struct mlx5dv_devx_obj *flexio_rq_get_object(struct flexio_rq *);
flexio_status flexio_rq_destroy(struct flexio_rq *);
flexio_status flexio_rmp_create(struct flexio_process *, struct ibv_context *, const struct flexio_wq_attr *,
				struct flexio_rmp **);
flexio_status flexio_rmp_destroy(struct flexio_rmp *);
flexio_status flexio_sq_create_cross_dev(struct flexio_process *, struct ibv_context *, uint32_t cq,
					 const struct flexio_wq_attr *, struct flexio_sq **);
flexio_status flexio_sq_create(struct flexio_process *, struct ibv_context *, uint32_t cq,
			       const struct flexio_wq_attr *, struct flexio_sq **);
flexio_status flexio_sq_destroy(struct flexio_sq *);
flexio_status flexio_sq_tis_create(struct ibv_context *, struct flexio_transport_domain *, struct flexio_sq_tis **);
flexio_status flexio_sq_tis_destroy(struct flexio_sq_tis *);
flexio_status flexio_transport_domain_create(struct ibv_context *, struct flexio_transport_domain **);
flexio_status flexio_transport_domain_destroy(struct flexio_transport_domain *);
uint32_t flexio_rq_get_wq_num(struct flexio_rq *);
uint32_t flexio_rmp_get_wq_num(struct flexio_rmp *);
struct mlx5dv_devx_obj *flexio_rq_get_tir(struct flexio_rq *);
uint32_t flexio_sq_get_wq_num(struct flexio_sq *);

/* Queue pairs */

enum flexio_qp_transport_type {
	FLEXIO_QPC_ST_RC = 0,
	FLEXIO_QPC_ST_UC = 1,
	FLEXIO_QPC_ST_UD = 2,
	FLEXIO_QPC_ST_XRC = 3,
	FLEXIO_QPC_ST_IBL2 = 4,
	FLEXIO_QPC_ST_DCI = 5,
	FLEXIO_QPC_ST_QP0 = 7,
	FLEXIO_QPC_ST_QP1 = 8,
	FLEXIO_QPC_ST_RAW_DATAGRAM = 9,
	FLEXIO_QPC_ST_REG_UMR = 12,
	FLEXIO_QPC_ST_DC_CNAK = 16,
};

enum flexio_qp_op_types {
	FLEXIO_QP_WR_RDMA_WRITE = 4,
	FLEXIO_QP_WR_RDMA_READ = 8,
	FLEXIO_QP_WR_ATOMIC_CMP_AND_SWAP = 16,
};

enum flexio_qp_qpc_mtu {
	FLEXIO_QP_QPC_MTU_BYTES_256 = 1,
	FLEXIO_QP_QPC_MTU_BYTES_512 = 2,
	FLEXIO_QP_QPC_MTU_BYTES_1K = 3,
	FLEXIO_QP_QPC_MTU_BYTES_2K = 4,
	FLEXIO_QP_QPC_MTU_BYTES_4K = 5,
};

enum {
	FLEXIO_QP_QPC_RQ_TYPE_REGULAR = 0,
	FLEXIO_QP_QPC_RQ_TYPE_SRQ_RMP_XRC_SRQ_XRQ = 1,
	FLEXIO_QP_QPC_RQ_TYPE_ZERO_SIZE_RQ = 3,
};

enum flexio_qp_state {
	FLEXIO_QP_STATE_RST = 0,
	FLEXIO_QP_STATE_INIT = 1,
	FLEXIO_QP_STATE_RTR = 2,
	FLEXIO_QP_STATE_RTS = 3,
	FLEXIO_QP_STATE_ERR = 6,
};

struct flexio_qp_attr {
	enum flexio_qp_transport_type transport_type;
	uint32_t uar_id;
	uint32_t user_index;
	int qp_access_mask;
	int ops_flag;
	struct ibv_pd *pd;
	int log_sq_depth;
	int no_sq;
	uint32_t sq_cqn;
	int log_rq_depth;
	int rq_type;
	uint32_t rq_cqn;
	uint32_t rmpqn;
	struct flexio_qmem qp_wq_buff_qmem;
	struct flexio_qmem qp_wq_dbr_qmem;
	enum flexio_qp_state next_state;
	uint32_t remote_qp_num;
	uint8_t gid_table_index;
	uint8_t fl;
	uint8_t *dest_mac;
	union ibv_gid rgid_or_rip;
	uint16_t rlid;
	uint32_t min_rnr_nak_timer;
	enum flexio_qp_qpc_mtu path_mtu;
	uint8_t retry_count;
	uint8_t vhca_port_num;
	uint32_t next_rcv_psn;
	uint32_t next_send_psn;
	uint16_t udp_sport;
	uint8_t grh;
	uint8_t log_rra_max;
	uint8_t log_sra_max;
	uint8_t isolate_vl_tc;
	uint32_t q_key;
};

struct flexio_qp_attr_opt_param_mask {
	bool qp_access_mask;
	bool min_rnr_nak_timer;
};

flexio_status flexio_qp_create(struct flexio_process *, struct ibv_context *, struct flexio_qp_attr *,
			       struct flexio_qp **);
flexio_status flexio_qp_modify(struct flexio_qp *, struct flexio_qp_attr *, struct flexio_qp_attr_opt_param_mask *);
flexio_status flexio_qp_destroy(struct flexio_qp *);
uint32_t flexio_qp_get_qp_num(struct flexio_qp *);
enum flexio_qp_state flexio_qp_state_get(struct flexio_qp *);

/* Command queues */

enum flexio_cmdq_state {
	FLEXIO_CMDQ_STATE_PENDING = 0,
	FLEXIO_CMDQ_STATE_RUNNING = 1,
};

struct flexio_cmdq_attr {
	int workers;
	int batch_size;
	enum flexio_cmdq_state state;
};

flexio_status flexio_cmdq_create(struct flexio_process *, struct flexio_cmdq_attr *, struct flexio_cmdq **);
flexio_status flexio_cmdq_task_add(struct flexio_cmdq *, flexio_func_t *function, uint64_t argument);
flexio_status flexio_cmdq_state_running(struct flexio_cmdq *);
int flexio_cmdq_is_empty(struct flexio_cmdq *);
flexio_status flexio_cmdq_destroy(struct flexio_cmdq *);

/* Message streams. The first is the default one, and the log_dev calls are older names for it. */

enum flexio_msg_dev_sync_mode {
	FLEXIO_MSG_DEV_SYNC_MODE_SYNC = 0,
	FLEXIO_MSG_DEV_SYNC_MODE_ASYNC = 1,
	FLEXIO_MSG_DEV_SYNC_MODE_BATCH = 2,
	FLEXIO_MSG_DEV_SYNC_MODE_TRACER = 3,
	FLEXIO_LOG_DEV_SYNC_MODE_SYNC = 0,
	FLEXIO_LOG_DEV_SYNC_MODE_ASYNC = 1,
	FLEXIO_LOG_DEV_SYNC_MODE_BATCH = 2,
	FLEXIO_LOG_DEV_SYNC_MODE_TRACER = 3,
};

enum flexio_msg_transport {
	FLEXIO_MSG_TRANSPORT_QP_RC = 0,
	FLEXIO_MSG_TRANSPORT_WINDOW = 1,
	FLEXIO_MSG_TRANSPORT_QP_UC = 2,
	FLEXIO_MSG_TRANSPORT_QP_UD = 3,
	FLEXIO_TRACER_TRANSPORT_QP = 0,
	FLEXIO_TRACER_TRANSPORT_WINDOW = 1,
};

struct flexio_msg_stream_attr {
	struct flexio_uar *uar;
	size_t data_bsize;
	enum flexio_msg_dev_sync_mode sync_mode;
	const char *stream_name;
	flexio_msg_dev_level level;
	struct flexio_affinity mgmt_affinity;
	union {
		enum flexio_msg_transport tracer_mode;
		enum flexio_msg_transport transport_mode;
	};
	char *const *tracer_msg_formats;
};

typedef struct flexio_msg_stream_attr flexio_msg_stream_attr_t;

#define FLEXIO_MSG_DEV_LOG_DATA_CHUNK_BSIZE 9

flexio_status flexio_msg_stream_create(struct flexio_process *, flexio_msg_stream_attr_t *, FILE *, pthread_t *,
				       struct flexio_msg_stream **);
flexio_status flexio_msg_stream_destroy(struct flexio_msg_stream *);
flexio_status flexio_msg_stream_flush(struct flexio_msg_stream *);
int flexio_msg_stream_get_id(struct flexio_msg_stream *);
flexio_status flexio_msg_stream_level_set(struct flexio_msg_stream *, flexio_msg_dev_level level);
flexio_status flexio_log_dev_init(struct flexio_process *, flexio_msg_stream_attr_t *, FILE *, pthread_t *);
flexio_status flexio_log_dev_flush(struct flexio_process *);
flexio_status flexio_log_dev_destroy(struct flexio_process *);

#ifdef __cplusplus
}
#endif
