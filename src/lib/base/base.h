/* base.h: the few macros that every file uses. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MUST_USE __attribute__((warn_unused_result))
#define PRINTF_LIKE(format_at, first_at) __attribute__((format(printf, format_at, first_at)))
/* For hot code that is cheap only where its arguments are constants, or stay in registers. */
#define ALWAYS_INLINE static inline __attribute__((always_inline))
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

/* For a loop that the compiler vectorizes: adds an AVX2 copy, chosen at load time. The choosing
 * runs before the sanitizers are ready. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) &&                            \
    !defined(__SANITIZE_THREAD__) && !defined(__SANITIZE_ADDRESS__)
#define WIDE_VECTORS __attribute__((target_clones("avx2", "default")))
#else
#define WIDE_VECTORS
#endif

#ifndef MIN
#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#endif

/* -1, 0 or 1, for qsort. */
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))

#define KIB ((size_t)1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/* A count, time or limit that was not observed or not set. Money uses NAN instead. */
#define NONE (-1)

/* The longest name or id that a caller may give. */
#define IDENTIFIER_MAX 256

/* For broken invariants only, never for bad input. It stays in release builds. */
#define INVARIANT(holds) ((holds) ? (void)0 : invariant_broken(#holds, __FILE__, __LINE__))
_Noreturn void invariant_broken(const char *condition, const char *file, int line);

/* The smaller of two limits, either of which may be NONE. */
static inline int64_t tighter_limit(int64_t a, int64_t b) {
    return a == NONE ? b : b == NONE ? a : MIN(a, b);
}
