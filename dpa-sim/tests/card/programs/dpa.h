/* The device side of the tests. It takes layouts from the SDK's headers, and calls no library, so
 * that a program can leave out any single step. */

#include <libflexio-dev/flexio_dev_dpa_arch.h>
#include <libflexio-dev/flexio_dev_endianity.h>
#include <libflexio-dev/flexio_dev_queue_types.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#ifdef STRONGEST_FENCES
#define fence(sets) __asm__ volatile("fence iorw,iorw" ::: "memory")
#else
#define fence(sets) __asm__ volatile("fence " sets ::: "memory")
#endif
#define BUFFER_SIZE 2048

struct wqe {
	struct flexio_dev_wqe_ctrl_seg ctrl;
	struct flexio_dev_wqe_eth_seg eth;
	struct flexio_dev_wqe_mem_ptr_send_data_seg data[2];
};

struct cq {
	u64 number;
	struct flexio_dev_cqe64 *ring;
	volatile u32 *record;
	u64 index;
};

/* What the host sets up. `rig.rs` fills it in. */
struct rig {
	u64 log_depth;
	struct cq rx, tx;
	struct flexio_dev_wqe_rcv_data_seg *rq;
	volatile u32 *rq_record;
	u64 posted;
	u64 sq_number;
	struct wqe *sq;
	u64 sq_index;
	u64 rx_key, tx_key;
	u8 *tx_buffers;
	/* 256 bytes that nothing has written. */
	volatile u64 *scratch;
	/* 256 bytes of the host. */
	u64 host_key, host_address;
	/* Whether to make the mistake, and two values for the program's own use. */
	u64 faulty, parameter[2];
	volatile u64 result[2];
};

static inline struct flexio_os_thread_ctx *context(void)
{
	return __dpa_os_get_thread_ctx();
}

static inline u64 system_call(u64 number, u64 first, u64 second)
{
	register u64 a0 __asm__("a0") = first, a1 __asm__("a1") = second, a7 __asm__("a7") = number;
	__asm__ volatile("ecall" : "+r"(a0), "+r"(a1), "+r"(a7)::"a2", "a3", "a4", "a5", "a6", "t0",
			 "t1", "t2", "t3", "t4", "t5", "t6", "memory");
	return a0;
}

#define reschedule() (system_call(0, 0, 0), __builtin_unreachable())
#define finish() (system_call(0, 1, 0), __builtin_unreachable())
#define retrigger() (system_call(0, 2, 0), __builtin_unreachable())

static inline void set_window_key(int entity, u32 key)
{
	*(volatile u32 *)(context()->window_config_base | entity << context()->window_config_log_size) = key;
}

static inline volatile u64 *window_pointer(int entity, u64 host)
{
	u8 bits = context()->window_log_size;
	return (u64 *)((u64)(context()->window_msbs | entity) << bits | (host & ((1ul << bits) - 1)));
}

static inline volatile u64 *open_window(int entity, u32 key, u64 host)
{
	fence("io,io");
	set_window_key(entity, key);
	fence("o,o");
	return window_pointer(entity, host);
}

static inline u64 slot(struct rig *rig, u64 counter)
{
	return counter & ((1 << rig->log_depth) - 1);
}

/* The next CQE, if the NIC has written it. */
static inline struct flexio_dev_cqe64 *peek(struct rig *rig, struct cq *cq)
{
	struct flexio_dev_cqe64 *cqe = &cq->ring[slot(rig, cq->index)];
	return (cqe->op_own & 1) == (cq->index >> rig->log_depth & 1) ? cqe : 0;
}

static inline u8 *buffer(struct rig *rig, u16 wqe_counter)
{
	return (u8 *)be64_to_cpu(rig->rq[slot(rig, wqe_counter)].addr);
}

static inline void consume(struct cq *cq)
{
	*cq->record = cpu_to_be32(++cq->index & 0xffffff);
}

static inline void post_buffer(struct rig *rig)
{
	*rig->rq_record = cpu_to_be32(++rig->posted & 0xffff);
}

static inline void arm(struct cq *cq)
{
	__dpa_outbox_write(__DPA_CQ_DB, cq->index, cq->number);
}

static inline void arm_and_sleep(struct rig *rig)
{
	fence("w,w");
	arm(&rig->rx);
	reschedule();
}

static inline struct wqe *start_wqe(struct rig *rig, u8 opcode, u8 segments, int signalled)
{
	struct wqe *wqe = &rig->sq[slot(rig, rig->sq_index)];
	*wqe = (struct wqe){ { cpu_to_be32((u16)rig->sq_index << 8 | opcode),
			       cpu_to_be32(rig->sq_number << 8 | segments), cpu_to_be32(signalled ? 8 : 0) } };
	rig->sq_index += (segments + 3) / 4;
	return wqe;
}

static inline struct flexio_dev_wqe_mem_ptr_send_data_seg data_segment(u32 key, const volatile void *data, u32 length)
{
	return (struct flexio_dev_wqe_mem_ptr_send_data_seg){ cpu_to_be32(length), cpu_to_be32(key),
							      cpu_to_be64((u64)data) };
}

static inline struct wqe *write_send(struct rig *rig, u32 key, const volatile void *frame, u32 length)
{
	struct wqe *wqe = start_wqe(rig, 0x0a, 3, 0);
	wqe->data[0] = data_segment(key, frame, length);
	return wqe;
}

static inline void ask_for_completion(struct wqe *wqe)
{
	wqe->ctrl.signature_fm_ce_se = cpu_to_be32(8);
}

static inline void ring_doorbell(struct rig *rig)
{
	__dpa_outbox_write(__DPA_SXD_DB, rig->sq_number, (u16)rig->sq_index);
}

static inline void fence_and_ring(struct rig *rig)
{
	fence("w,w");
	ring_doorbell(rig);
}

/* The send buffer that goes with the next WQE. */
static inline u8 *tx_buffer(struct rig *rig)
{
	return rig->tx_buffers + slot(rig, rig->sq_index) * BUFFER_SIZE;
}

void *memcpy(void *to, const void *from, unsigned long size);
