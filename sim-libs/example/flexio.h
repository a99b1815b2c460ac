/* What host.c needs of libflexio 25.01, for machines without DOCA's header. */

#include <infiniband/verbs.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdint.h>

#define FLEXIO_VERSION 0x19010000
#define FLEXIO_CQ_ELEMENT_TYPE_DPA_THREAD 0
#define FLEXIO_CQ_ELEMENT_TYPE_NON_DPA_CQ 8

typedef void flexio_func_t(void);
struct flexio_app;
struct flexio_process;
struct flexio_event_handler;
struct flexio_cq;
struct flexio_sq;
struct flexio_rq;
struct flexio_mkey;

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

struct flexio_event_handler_attr {
	flexio_func_t *host_stub_func;
	int continuable;
	uint64_t arg, thread_local_storage_daddr;
	struct { int type; uint32_t id; } affinity;
	const char *name;
};

struct flexio_qmem {
	int memtype;
	uint64_t daddr;
	uint32_t umem_id;
};

struct flexio_cq_attr {
	uint8_t log_cq_depth, element_type;
	struct flexio_thread *thread;
	uint32_t uar_id;
	void *uar_base_addr;
	int cqe_comp_type, cqe_comp_format, cq_period_mode;
	uint16_t cq_period, cq_max_count;
	bool no_arm, cc;
	uint8_t overrun_ignore, always_armed;
	struct flexio_qmem cq_ring_qmem;
	uint64_t cq_dbr_daddr;
};

struct flexio_wq_attr {
	uint8_t log_wq_stride, log_wq_depth;
	uint32_t uar_id, user_index;
	struct ibv_pd *pd;
	uint64_t sq_or_rq[3];
	struct flexio_qmem wq_ring_qmem, wq_dbr_qmem;
};

struct flexio_mkey_attr {
	struct ibv_pd *pd;
	uint64_t daddr;
	size_t len;
	int access;
};

int flexio_version_set(uint64_t);
int flexio_app_create(struct flexio_app_attr *, struct flexio_app **);
int flexio_app_destroy(struct flexio_app *);
int flexio_func_pup_register(struct flexio_app *, const char *name, const char *unpack_name,
			     flexio_func_t *key, size_t argbuf_size, void (*pack)(void *, va_list));
void _dpacc_lib_libflexio_dev_register_all(struct flexio_app *);

int flexio_process_create(struct ibv_context *, struct flexio_app *, void *, struct flexio_process **);
int flexio_process_destroy(struct flexio_process *);
int flexio_process_call(struct flexio_process *, flexio_func_t *, uint64_t *result, ...);
struct ibv_pd *flexio_process_get_pd(struct flexio_process *);
struct flexio_uar *flexio_process_get_uar(struct flexio_process *);
uint32_t flexio_uar_get_id(struct flexio_uar *);

int flexio_buf_dev_alloc(struct flexio_process *, size_t, uint64_t *);
int flexio_buf_dev_free(struct flexio_process *, uint64_t);
int flexio_host2dev_memcpy(struct flexio_process *, void *from, size_t, uint64_t to);
int flexio_device_mkey_create(struct flexio_process *, struct flexio_mkey_attr *, struct flexio_mkey **);
int flexio_device_mkey_destroy(struct flexio_mkey *);
uint32_t flexio_mkey_get_id(struct flexio_mkey *);

int flexio_event_handler_create(struct flexio_process *, struct flexio_event_handler_attr *,
				struct flexio_event_handler **);
int flexio_event_handler_run(struct flexio_event_handler *, uint64_t);
int flexio_event_handler_destroy(struct flexio_event_handler *);
struct flexio_thread *flexio_event_handler_get_thread(struct flexio_event_handler *);

int flexio_cq_create(struct flexio_process *, struct ibv_context *, struct flexio_cq_attr *,
		     struct flexio_cq **);
int flexio_cq_destroy(struct flexio_cq *);
uint32_t flexio_cq_get_cq_num(struct flexio_cq *);
int flexio_sq_create(struct flexio_process *, struct ibv_context *, uint32_t cq_num,
		     struct flexio_wq_attr *, struct flexio_sq **);
int flexio_sq_destroy(struct flexio_sq *);
uint32_t flexio_sq_get_wq_num(struct flexio_sq *);
int flexio_rq_create(struct flexio_process *, struct ibv_context *, uint32_t cq_num,
		     struct flexio_wq_attr *, struct flexio_rq **);
int flexio_rq_destroy(struct flexio_rq *);
struct mlx5dv_devx_obj *flexio_rq_get_tir(struct flexio_rq *);
