/* The device side of the tests, written from the hardware's rules alone. */

#include <stdint.h>

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

#ifdef STRONGEST_FENCES
#define fence(sets) __asm__ volatile("fence iorw,iorw" ::: "memory")
#else
#define fence(sets) __asm__ volatile("fence " sets ::: "memory")
#endif
#define be16 __builtin_bswap16
#define be32 __builtin_bswap32
#define be64 __builtin_bswap64
#define BUFFER_SIZE 2048

struct context {
	u32 version;
	u16 outbox_id, window_id;
	volatile u64 *outbox;
	u64 per_app_table, window_config, metadata;
	u32 os_errno;
	u8 vhca_id_shift, window_config_log_size;
	u16 second_window_id;
	u8 window_msbs, window_log_size;
};

struct cqe {
	u8 unused[20];
	u16 raw_checksum;
	u8 unused_2[6], checks, header_types;
	u16 vlan;
	u8 unused_3[12];
	u32 byte_count;
	u8 timestamp[7], syndrome;
	u32 flow_tag;
	u16 wqe_counter;
	volatile u8 validity, op_own;
};

struct data_segment {
	u32 length, key;
	u64 address;
};

struct wqe {
	u32 control[4];
	u8 parser[4], checksums, unused[7];
	u16 inline_size;
	u8 inline_start[2];
	struct data_segment data[2];
};

struct cq {
	u64 number;
	struct cqe *ring;
	volatile u32 *record;
	u64 index;
};

/* What the host sets up. `rig.rs` has its twin. */
struct rig {
	u64 log_depth;
	struct cq rx, tx;
	struct data_segment *rq;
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

static inline struct context *context(void)
{
	struct context *context;
	__asm__("mv %0, tp" : "=r"(context));
	return context;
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

enum outbox_register { CQ_DB = 0x100 / 8, SXD_DB = 0x1c0 / 8, RXT_DB = 0x280 / 8 };

static inline void outbox_write(enum outbox_register which, u64 value)
{
	while (context()->outbox[0] & 1)
		;
	context()->outbox[which] = value;
}

static inline void set_window_key(int entity, u32 key)
{
	*(volatile u32 *)(context()->window_config | entity << context()->window_config_log_size) = key;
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
static inline struct cqe *peek(struct rig *rig, struct cq *cq)
{
	struct cqe *cqe = &cq->ring[slot(rig, cq->index)];
	return (cqe->op_own & 1) == (cq->index >> rig->log_depth & 1) ? cqe : 0;
}

static inline u8 *buffer(struct rig *rig, u16 wqe_counter)
{
	return (u8 *)be64(rig->rq[slot(rig, wqe_counter)].address);
}

static inline void consume(struct cq *cq)
{
	*cq->record = be32(++cq->index & 0xffffff);
}

static inline void post_buffer(struct rig *rig)
{
	*rig->rq_record = be32(++rig->posted & 0xffff);
}

static inline void arm(struct cq *cq)
{
	outbox_write(CQ_DB, cq->index << 32 | cq->number);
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
	*wqe = (struct wqe){ { be32((u16)rig->sq_index << 8 | opcode),
			       be32(rig->sq_number << 8 | segments), be32(signalled ? 8 : 0) } };
	rig->sq_index += (segments + 3) / 4;
	return wqe;
}

static inline struct data_segment data_segment(u32 key, const volatile void *data, u32 length)
{
	return (struct data_segment){ be32(length), be32(key), be64((u64)data) };
}

static inline struct wqe *write_send(struct rig *rig, u32 key, const volatile void *frame, u32 length)
{
	struct wqe *wqe = start_wqe(rig, 0x0a, 3, 0);
	wqe->data[0] = data_segment(key, frame, length);
	return wqe;
}

static inline void ring_doorbell(struct rig *rig)
{
	outbox_write(SXD_DB, rig->sq_number << 32 | (u16)rig->sq_index);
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
