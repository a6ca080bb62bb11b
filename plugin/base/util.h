/* Small helpers that every layer uses. */
#ifndef HW_UTIL_H
#define HW_UTIL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <time.h>

#define HW_COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define HW_CONTAINER(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define HW_CACHE_LINE 64

#define HW_US INT64_C(1000)
#define HW_MS INT64_C(1000000)
#define HW_SECOND INT64_C(1000000000)
#define HW_KIB (UINT64_C(1) << 10)
#define HW_MIB (UINT64_C(1) << 20)
#define HW_GIB (UINT64_C(1) << 30)

/* Returns the smaller of two unsigned numbers. */
static inline uint64_t hw_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

/* Returns the larger of two unsigned numbers. */
static inline uint64_t hw_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

/* Rounds up to a multiple of `unit`, which is a power of two. */
static inline uint64_t hw_round_up(uint64_t value, uint64_t unit)
{
    return (value + unit - 1) & ~(unit - 1);
}

/* Returns whether [address, address + length) lies in [base, base + size), without overflow. */
static inline bool hw_within(uint64_t address, uint64_t length, uint64_t base, uint64_t size)
{
    return length <= size && address - base <= size - length;
}

/* Returns an address as a pointer. */
static inline void *hw_pointer(uint64_t address)
{
    return (void *)(uintptr_t)address;
}

/* Returns the monotonic clock in nanoseconds. */
static inline int64_t hw_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * HW_SECOND + now.tv_nsec;
}

/* Orders earlier stores before later loads, also as another process sees them. */
static inline void hw_full_fence(void)
{
#ifdef __SANITIZE_THREAD__
    int word = 0; /* GCC's ThreadSanitizer refuses fences */

    __atomic_fetch_add(&word, 0, __ATOMIC_SEQ_CST);
#else
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
#endif
}

/* Tells the CPU that the caller is spinning. */
static inline void hw_cpu_relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

#endif
