/* Threads, windows, the outbox and prints.
 *
 * Before FlexIO 24.10, some calls took the thread's context first. Both forms are here, whatever
 * FLEXIO_DEV_VER_USED says, because programs of that time name no version. */

#pragma once
#pragma clang system_header

#include <dpaintrin.h>
#include <libflexio-dev/flexio_dev_ver.h>
#include <libflexio/flexio_msg_levels.h>
#include <stdint.h>

#if defined(FLEXIO_DEV_VER_USED) && FLEXIO_DEV_VER_USED == FLEXIO_DEV_VER_LATEST
#undef FLEXIO_DEV_VER_USED
#endif
#ifndef FLEXIO_DEV_VER_USED
#define FLEXIO_DEV_VER_USED FLEXIO_DEV_CURRENT_VERSION
#endif

#define FLEXIO_DEV_ALWAYS_INLINE __DPA_INLINE
#define FLEXIO_DEV_STABLE
#define FLEXIO_DEV_EXPERIMENTAL
#define __FLEXIO_OVERLOAD __DPA_INLINE __attribute__((__overloadable__))

typedef uint64_t flexio_uintptr_t;
typedef uint32_t flexio_uar_device_id;
typedef uint8_t flexio_msg_dev_level;

typedef enum { FLEXIO_DEV_STATUS_SUCCESS = 0, FLEXIO_DEV_STATUS_FAILED = 1 } flexio_dev_status_t;

typedef void flexio_dev_event_handler_t(uint64_t argument);
typedef void flexio_dev_async_rpc_handler_t(uint64_t argument);
typedef uint64_t flexio_dev_rpc_handler_t(uint64_t argument);
typedef uint64_t flexio_dev_arg_unpack_func_t(void *arguments, void *function);

/* When a send WQE gets a completion. Each has its name of 25.01, and that of 25.10. */
enum cq_ce_mode {
	MLX5_CTRL_SEG_CE_CQE_ON_CQE_ERROR = 0,
	MLX5_CTRL_SEG_CE_CQE_ON_FIRST_CQE_ERROR = 1,
	MLX5_CTRL_SEG_CE_CQE_ALWAYS = 2,
	MLX5_CTRL_SEG_CE_CQE_AND_EQE = 3,

	FLEXIO_CTRL_SEG_CE_CQE_ON_CQE_ERROR = 0,
	FLEXIO_CTRL_SEG_CE_CQE_ON_FIRST_CQE_ERROR = 1,
	FLEXIO_CTRL_SEG_CE_CQE_ALWAYS = 2,
	FLEXIO_CTRL_SEG_CE_CQE_AND_EQE = 3,
};

/* Threads */

struct flexio_dev_thread_ctx;

int flexio_dev_get_thread_ctx(struct flexio_dev_thread_ctx **context);
uint32_t flexio_dev_get_thread_id(struct flexio_dev_thread_ctx *context);
flexio_uintptr_t flexio_dev_get_thread_local_storage(struct flexio_dev_thread_ctx *context);
const char *flexio_dev_get_current_thread_name(void);

/* These four never return. They are not marked so, since programs put `return` after them. */

/* Ends the activation. The next event starts the handler anew. */
void flexio_dev_thread_reschedule(void);
/* Ends the activation, and ignores later events. */
void flexio_dev_thread_finish(void);
/* Ends the activation, and starts the handler anew at once. */
void flexio_dev_thread_retrigger(void);
/* Ends the process, with status 0x40. */
void flexio_dev_process_finish(void);

#define flexio_dev_reschedule flexio_dev_thread_reschedule
#define flexio_dev_finish flexio_dev_process_finish

/* A continuable handler returns from these at its next event, or at once, with its windows and its
 * outbox as they were. For any other they do nothing. */
void flexio_dev_yield(struct flexio_dev_thread_ctx *context);
void flexio_dev_yield_and_retrigger(void);

/* Wakes another handler of this process. */
void flexio_dev_event_handler_activate(uint32_t activation_id);

/* Windows. A binding lasts for one activation. */

enum flexio_window_entity {
	FLEXIO_DEV_WINDOW_ENTITY_0 = 0,
	FLEXIO_DEV_WINDOW_ENTITY_1 = 1,
	FLEXIO_DEV_WINDOW_ENTITY_NUM = 2,
};

flexio_dev_status_t flexio_dev_multi_window_config(enum flexio_window_entity entity, uint16_t window, uint32_t key);
flexio_dev_status_t flexio_dev_multi_window_mkey_config(enum flexio_window_entity entity, uint32_t key);
/* Arithmetic alone: it checks neither the address nor the binding. */
flexio_dev_status_t flexio_dev_multi_window_ptr_acquire(enum flexio_window_entity entity, uint64_t host,
							flexio_uintptr_t *pointer);
/* Copies, and then writes back. */
flexio_dev_status_t flexio_dev_multi_window_copy_to_host(enum flexio_window_entity entity, uint64_t host,
							 const void *from, uint32_t size);
/* Writes back, invalidates, and then copies. */
flexio_dev_status_t flexio_dev_multi_window_copy_from_host(enum flexio_window_entity entity, void *to,
							   uint64_t host, uint32_t size);

/* A context, or any other pointer, stands for entity 0. */
#define __FLEXIO_ENTITY(first)                                                                            \
	((enum flexio_window_entity)__builtin_choose_expr(                                                \
		__builtin_classify_type(first) == __builtin_classify_type((void *)0), ((void)(first), 0), (first)))

/* The five above, with an entity or a context first. */
#define flexio_dev_window_config(first, ...) \
	flexio_dev_multi_window_config(__FLEXIO_ENTITY(first), __VA_ARGS__)
#define flexio_dev_window_mkey_config(first, ...) \
	flexio_dev_multi_window_mkey_config(__FLEXIO_ENTITY(first), __VA_ARGS__)
#define flexio_dev_window_ptr_acquire(first, ...) \
	flexio_dev_multi_window_ptr_acquire(__FLEXIO_ENTITY(first), __VA_ARGS__)
#define flexio_dev_window_copy_to_host(first, ...) \
	flexio_dev_multi_window_copy_to_host(__FLEXIO_ENTITY(first), __VA_ARGS__)
#define flexio_dev_window_copy_from_host(first, ...) \
	flexio_dev_multi_window_copy_from_host(__FLEXIO_ENTITY(first), __VA_ARGS__)

/* FlexIO 25.07 has these. */
void flexio_dev_memcpy128(void *, ...) __DPA_UNSUPPORTED("its parameters are not known; use memcpy");
void flexio_dev_bzero16(void *, ...) __DPA_UNSUPPORTED("its parameters are not known; use memset");
void flexio_dev_bzero32(void *, ...) __DPA_UNSUPPORTED("its parameters are not known; use memset");
void flexio_dev_bzero64(void *, ...) __DPA_UNSUPPORTED("its parameters are not known; use memset");

/* The outbox. A configuration lasts for one activation. */

flexio_dev_status_t flexio_dev_outbox_config(struct flexio_dev_thread_ctx *context, uint16_t outbox);
/* The same, with no fence and no result. */
void flexio_dev_outbox_config_fast(struct flexio_dev_thread_ctx *context, uint16_t outbox);
flexio_dev_status_t flexio_dev_outbox_config_uar_extension(struct flexio_dev_thread_ctx *context,
							   flexio_uar_device_id device);
flexio_dev_status_t flexio_dev_cross_device_ring_db(flexio_uar_device_id device, uint32_t queue, uint32_t index);

/* The NIC's counters and tables */

enum flexio_dev_nic_counter_ids {
	FLEXIO_DEV_NIC_COUNTER_PORT0_RX_BYTES = 0x10,
	FLEXIO_DEV_NIC_COUNTER_PORT1_RX_BYTES,
	FLEXIO_DEV_NIC_COUNTER_PORT2_RX_BYTES,
	FLEXIO_DEV_NIC_COUNTER_PORT3_RX_BYTES,
	FLEXIO_DEV_NIC_COUNTER_PORT0_TX_BYTES = 0x20,
	FLEXIO_DEV_NIC_COUNTER_PORT1_TX_BYTES,
	FLEXIO_DEV_NIC_COUNTER_PORT2_TX_BYTES,
	FLEXIO_DEV_NIC_COUNTER_PORT3_TX_BYTES,
};

/* Once for a process. Each sample then fills `values`. */
void flexio_dev_nic_counters_config(uint32_t *values, uint32_t *ids, uint32_t count);
void flexio_dev_nic_counters_sample(void);
uint64_t flexio_dev_get_pcc_table_base(uint16_t vhca);

/* Copies in units of one width: flexio_dev_memcpy16, 32 and 64. The size is in bytes. */
#define __FLEXIO_MEMCPY(bits)                                                                                  \
	__DPA_INLINE void flexio_dev_memcpy##bits(uint##bits##_t *to, const uint##bits##_t *from, uint64_t size) \
	{                                                                                                      \
		for (; size >= sizeof(*to); size -= sizeof(*to))                                               \
			*(volatile uint##bits##_t *)to++ = *from++;                                            \
	}

__FLEXIO_MEMCPY(16)
__FLEXIO_MEMCPY(32)
__FLEXIO_MEMCPY(64)

/* Locks */

struct spinlock_s {
	uint32_t locked;
#ifdef SPINLOCK_DEBUG
	uint32_t locker_tid;
#endif
};

/* Gives 0 if it took the lock. */
#define spin_trylock(lock) __atomic_exchange_n(&(lock)->locked, 1, __ATOMIC_SEQ_CST)
#define spin_lock(lock) do { while (spin_trylock(lock)) {} } while (0)
#define spin_unlock(lock) __atomic_store_n(&(lock)->locked, 0, __ATOMIC_SEQ_CST)
#define spin_init(lock) spin_unlock(lock)

/* Prints */

#define FLEXIO_MSG_DEV_BROADCAST_STREAM 255

/* As printf, without floating point. The format is not checked, since programs with -Werror exist
 * that would fail the check. */
int flexio_dev_msg(int stream, flexio_msg_dev_level level, const char *format, ...);
int flexio_dev_puts(struct flexio_dev_thread_ctx *context, const char *text);

#define flexio_dev_msg_err(stream, ...) flexio_dev_msg(stream, FLEXIO_MSG_DEV_ERROR, __VA_ARGS__)
#define flexio_dev_msg_warn(stream, ...) flexio_dev_msg(stream, FLEXIO_MSG_DEV_WARN, __VA_ARGS__)
#define flexio_dev_msg_info(stream, ...) flexio_dev_msg(stream, FLEXIO_MSG_DEV_INFO, __VA_ARGS__)
#define flexio_dev_msg_dbg(stream, ...) flexio_dev_msg(stream, FLEXIO_MSG_DEV_DEBUG, __VA_ARGS__)
#define flexio_dev_msg_dflt(level, ...) flexio_dev_msg(FLEXIO_MSG_DEV_DEFAULT_STREAM_ID, level, __VA_ARGS__)
#define flexio_dev_msg_broadcast(level, ...) flexio_dev_msg(FLEXIO_MSG_DEV_BROADCAST_STREAM, level, __VA_ARGS__)
#define flexio_dev_print(...) flexio_dev_msg_dflt(FLEXIO_MSG_DEV_INFO, __VA_ARGS__)
