/* Fences, counters and the DPA's own instructions. */

#pragma once
#pragma clang system_header

#include <stdint.h>

#ifndef DPA_INTRIN_VERSION_USED
#define DPA_INTRIN_VERSION_USED DPA_INTRIN_VERSION(1, 3)
#endif

/* Spaces. The heap's own fence has no known encoding, so that of all memory stands in. */
#define __DPA_HEAP 0
#define __DPA_MEMORY 1
#define __DPA_MMIO 2
#define __DPA_SYSTEM 3

/* Kinds of access. These are the bits of a RISC-V fence; its `i` and `o` are two bits higher. */
#define __DPA_W 1
#define __DPA_R 2
#define __DPA_RW 3

#define __dpa_fence_set(space, kind) \
	(((space) == __DPA_MMIO ? 0 : (kind)) | ((space) >= __DPA_MMIO ? (kind) << 2 : 0))

/* Orders this thread's earlier accesses before its later ones, for the compiler too. It ends in a
 * semicolon, because programs exist that leave out their own. */
#define __dpa_thread_fence(space, before, after)                                          \
	__asm__ volatile(".insn i MISC_MEM, 0, zero, zero, %0"                            \
			 : : "i"(__dpa_fence_set(space, before) << 4 | __dpa_fence_set(space, after)) \
			 : "memory");

#define __dpa_thread_memory_fence(before, after) __dpa_thread_fence(__DPA_MEMORY, before, after)
#define __dpa_thread_window_fence(before, after) __dpa_thread_fence(__DPA_MMIO, before, after)
#define __dpa_thread_outbox_fence(before, after) __dpa_thread_fence(__DPA_MMIO, before, after)
#define __dpa_thread_system_fence() __dpa_thread_fence(__DPA_SYSTEM, __DPA_RW, __DPA_RW)

/* Makes earlier heap stores visible to the NIC. */
#define __dpa_thread_memory_writeback() __dpa_thread_memory_fence(__DPA_W, __DPA_W)
/* Makes earlier stores through a window visible to the host. */
#define __dpa_thread_window_writeback() __dpa_thread_window_fence(__DPA_W, __DPA_W)
/* Invalidates cached window data, so that later loads see the host's stores. */
#define __dpa_thread_window_read_inv() __dpa_thread_window_fence(__DPA_R, __DPA_R)

/* Inlined even without optimisation, and silent when unused. */
#define __DPA_INLINE static __inline__ __attribute__((__always_inline__, __unused__))

#define __dpa_counter(name, instruction)                           \
	__DPA_INLINE uint64_t name(void)                           \
	{                                                          \
		uint64_t count;                                    \
		__asm__ volatile(instruction " %0" : "=r"(count)); \
		return count;                                      \
	}

/* The counters are per execution unit, so readings compare only while the thread stays on one. */
__dpa_counter(__dpa_thread_cycles, "rdcycle")
__dpa_counter(__dpa_thread_inst_ret, "rdinstret")
__dpa_counter(__dpa_thread_time, "rdtime")

__DPA_INLINE void *__dpa_os_get_thread_ctx(void)
{
	return __builtin_thread_pointer();
}

/* The reciprocal, in Q16.16. The encoding is inferred from NVIDIA's images. */
__DPA_INLINE int __dpa_fxp_rcp(int value)
{
	__asm__(".insn r CUSTOM_0, 0, 3, %0, %0, zero" : "+r"(value));
	return value;
}

#define __DPA_UNSUPPORTED(reason) __attribute__((__unavailable__(reason)))

int __dpa_fxp_pow2(int value) __DPA_UNSUPPORTED("the instruction's encoding is not known");
int __dpa_fxp_log2(unsigned value) __DPA_UNSUPPORTED("the instruction's encoding is not known");
void __dpa_data_ignore(void *address) __DPA_UNSUPPORTED("the instruction's encoding is not known");
