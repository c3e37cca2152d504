#include "lib/json/string_scan.h"

#include <ctype.h>

#if defined(__x86_64__)
#include <immintrin.h>
#elif defined(__aarch64__)
#include <arm_neon.h>
#endif

static const bool is_short_escape[256] = {
    ['"'] = true, ['\\'] = true, ['/'] = true, ['b'] = true,
    ['f'] = true, ['n'] = true,  ['r'] = true, ['t'] = true,
};

/* The length of the escape that starts at `at`, or 0 if there is no valid one. */
ALWAYS_INLINE size_t escape_length(const char *at, const char *end, unsigned *traits) {
    if (*at != '\\' || end - at < 2)
        return 0;
    *traits |= STRING_ESCAPED;
    if (is_short_escape[(unsigned char)at[1]])
        return 2;
    if (at[1] != 'u' || end - at < 6)
        return 0;
    *traits |= STRING_WIDE | STRING_CODED;
    for (int i = 2; i < 6; i++)
        if (!isxdigit((unsigned char)at[i]))
            return 0;
    return 6;
}

static const char *scan_plain(const char *at, const char *end, unsigned *traits) {
    while (at < end && *at != '"') {
        unsigned char c = (unsigned char)*at;
        size_t len = c < 0x20 || c == '\\' ? escape_length(at, end, traits) : 1;
        if (len == 0)
            break;
        *traits |= c >= 0x80 ? STRING_WIDE : 0;
        at += len;
    }
    return at;
}

#if defined(__x86_64__) || defined(__aarch64__)

/* One bit for each byte of a block. */
struct marks {
    uint64_t stops; /* quotes, backslashes and control characters */
    uint64_t wide;
};

/* Each instruction set supplies `mark`, and gets its own copy of this loop. `skip` may be NULL. */
ALWAYS_INLINE const char *scan_blocks(const char *at, const char *end, unsigned *traits,
                                      ptrdiff_t width, struct marks (*mark)(const char *),
                                      string_scanner *skip) {
    unsigned found = 0;
    while (end - at >= width) {
        struct marks marks = mark(at);
        ptrdiff_t advance = width;
        while (marks.stops) {
            int offset = __builtin_ctzll(marks.stops);
            size_t len = escape_length(at + offset, end, &found);
            if (len == 0) {
                *traits |= found | (marks.wide & ((UINT64_C(1) << offset) - 1) ? STRING_WIDE : 0);
                return at + offset;
            }
            marks.stops &= ~(UINT64_C(3) << offset); /* the escaped byte may be a stop itself */
            advance = MAX(advance, offset + 2);
        }
        found |= marks.wide ? STRING_WIDE : 0;
        at += advance;
        if (skip && at[-1] != '\\')
            at = skip(at, end, &found);
    }
    *traits |= found;
    return scan_plain(at, end, traits);
}

#endif

#if defined(__x86_64__)

ALWAYS_INLINE struct marks mark_sse2(const char *at) {
    __m128i bytes = _mm_loadu_si128((const __m128i *)(const void *)at);
    __m128i control = _mm_cmpeq_epi8(_mm_min_epu8(bytes, _mm_set1_epi8(0x1F)), bytes);
    __m128i special = _mm_or_si128(_mm_cmpeq_epi8(bytes, _mm_set1_epi8('"')),
                                   _mm_cmpeq_epi8(bytes, _mm_set1_epi8('\\')));
    return (struct marks){.stops = (uint32_t)_mm_movemask_epi8(_mm_or_si128(control, special)),
                          .wide = (uint32_t)_mm_movemask_epi8(bytes)};
}

static const char *scan_narrow(const char *at, const char *end, unsigned *traits) {
    return scan_blocks(at, end, traits, 16, mark_sse2, NULL);
}

#define AVX2 __attribute__((target("avx2")))

AVX2 ALWAYS_INLINE __m256i load(const char *at) {
    return _mm256_loadu_si256((const __m256i *)(const void *)at);
}

AVX2 ALWAYS_INLINE __m256i matches(__m256i bytes, char wanted) {
    return _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8(wanted));
}

AVX2 ALWAYS_INLINE uint64_t bits_of(__m256i bytes) {
    return (uint32_t)_mm256_movemask_epi8(bytes);
}

AVX2 ALWAYS_INLINE struct marks mark_avx2(const char *at) {
    struct marks marks = {0};
#pragma GCC unroll 2
    for (int half = 0; half < 64; half += 32) {
        __m256i bytes = load(at + half);
        __m256i control = _mm256_cmpeq_epi8(_mm256_min_epu8(bytes, _mm256_set1_epi8(0x1F)), bytes);
        marks.stops |= bits_of(control | matches(bytes, '"') | matches(bytes, '\\')) << half;
        marks.wide |= bits_of(bytes) << half;
    }
    return marks;
}

/* Passes the blocks whose only stops are \n and \", which prose is full of: a branch for each would
 * mostly be mispredicted. It reads the byte before `at`, which must not be a backslash. */
AVX2 ALWAYS_INLINE const char *skip_prose(const char *at, const char *end, unsigned *traits) {
    __m256i all_bytes = {0}, all_escaped = {0};
    for (; end - at >= 64; at += 64) {
        __m256i wrong = {0}, seen = {0}, any_escaped = {0};
#pragma GCC unroll 2
        for (int half = 0; half < 64; half += 32) {
            __m256i bytes = load(at + half), escaped = matches(load(at + half - 1), '\\');
            __m256i must_be_quote = _mm256_andnot_si256(matches(bytes, 'n'), escaped);
            __m256i control = _mm256_subs_epu8(_mm256_set1_epi8(' '), bytes);
            wrong |= control | (matches(bytes, '"') ^ must_be_quote);
            seen |= bytes;
            any_escaped |= escaped;
        }
        if (!_mm256_testz_si256(wrong, wrong))
            break;
        all_bytes |= seen;
        all_escaped |= any_escaped;
    }
    *traits |= (bits_of(all_bytes) ? STRING_WIDE : 0) | (bits_of(all_escaped) ? STRING_ESCAPED : 0);
    return at - (at[-1] == '\\'); /* an escape that the last block only began */
}

AVX2 static const char *scan_wide(const char *at, const char *end, unsigned *traits) {
    return scan_blocks(at, end, traits, 64, mark_avx2, skip_prose);
}

const char *string_scan(const char *at, const char *end, unsigned *traits) {
    return end - at < 256 || !__builtin_cpu_supports("avx2") ? scan_narrow(at, end, traits)
                                                             : scan_wide(at, end, traits);
}

size_t string_scanners(string_scanner *out[STRING_SCANNERS_MAX]) {
    out[0] = scan_plain;
    out[1] = scan_narrow;
    out[2] = scan_wide;
    return __builtin_cpu_supports("avx2") ? 3 : 2;
}

#elif defined(__aarch64__)

ALWAYS_INLINE uint64_t bits_of(uint8x16_t matches) {
    const uint8x16_t weights = {1, 2, 4, 8, 16, 32, 64, 128, 1, 2, 4, 8, 16, 32, 64, 128};
    uint8x16_t weighted = vandq_u8(matches, weights);
    return vaddv_u8(vget_low_u8(weighted)) | (uint64_t)vaddv_u8(vget_high_u8(weighted)) << 8;
}

ALWAYS_INLINE struct marks mark_neon(const char *at) {
    uint8x16_t bytes = vld1q_u8((const uint8_t *)at);
    uint8x16_t special =
        vorrq_u8(vceqq_u8(bytes, vdupq_n_u8('"')), vceqq_u8(bytes, vdupq_n_u8('\\')));
    return (struct marks){.stops = bits_of(vorrq_u8(special, vcltq_u8(bytes, vdupq_n_u8(0x20)))),
                          .wide = bits_of(vcgeq_u8(bytes, vdupq_n_u8(0x80)))};
}

const char *string_scan(const char *at, const char *end, unsigned *traits) {
    return scan_blocks(at, end, traits, 16, mark_neon, NULL);
}

size_t string_scanners(string_scanner *out[STRING_SCANNERS_MAX]) {
    out[0] = scan_plain;
    out[1] = string_scan;
    return 2;
}

#else

const char *string_scan(const char *at, const char *end, unsigned *traits) {
    return scan_plain(at, end, traits);
}

size_t string_scanners(string_scanner *out[STRING_SCANNERS_MAX]) {
    out[0] = scan_plain;
    return 1;
}

#endif
