/* The thread context and the outbox, as the RTOS lays them out. */

#pragma once
#pragma clang system_header

#include <dpaintrin.h>

/* What `tp` points to. Only metadata_parameter and os_errno may be written. */
struct flexio_os_thread_ctx {
	uint32_t version;
	uint16_t default_outbox_config_id, default_primary_window_config_id;
	uint64_t outbox_base, per_app_table_base, window_config_base, metadata_parameter;
	uint32_t os_errno;
	uint8_t per_app_table_vhca_id_shift, window_config_log_size;
	uint16_t default_secondary_window_config_id;
	uint8_t window_msbs, window_log_size, window_ix_log_size, reserved[13];
};

/* The offsets of the outbox's registers. Each is one little-endian 64-bit access. */
enum __dpa_outbox_register {
	__DPA_UCTL = 0x000,
	__DPA_BUFFER = 0x040,
	__DPA_CQ_DB = 0x100,
	__DPA_EQ_DB_NO_REARM = 0x180,
	__DPA_SXD_DB = 0x1c0,
	__DPA_EMU_CAP = 0x200,
	__DPA_EMU_CAP_TRIGGER = 0x240,
	__DPA_RXT_DB = 0x280,
	__DPA_RXC_RD = 0x300,
	__DPA_CC_DB = 0x340,
	__DPA_CC_DB_MSB = 0x348,
};

/* A register, once the outbox is idle. */
__DPA_INLINE volatile uint64_t *__dpa_outbox(enum __dpa_outbox_register which)
{
	struct flexio_os_thread_ctx *context = __dpa_os_get_thread_ctx();
	volatile uint64_t *outbox = (uint64_t *)context->outbox_base;

	while (outbox[__DPA_UCTL / 8] & 1) {}
	return &outbox[which / 8];
}

/* Most registers have one field in each half. */
__DPA_INLINE void __dpa_outbox_write(enum __dpa_outbox_register which, uint32_t high, uint32_t low)
{
	*__dpa_outbox(which) = (uint64_t)high << 32 | low;
}
