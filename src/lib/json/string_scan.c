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
    uint64_t backslashes, usual; /* the letter n and quotes. Both may be left empty */
};

/* Whether the only stops are \n and \", which prose is full of. A branch for each would mostly be
 * mispredicted. */
ALWAYS_INLINE bool is_prose(struct marks marks) {
    uint64_t escaped = marks.backslashes << 1;
    return !((marks.stops & ~(marks.backslashes | escaped)) | (escaped & ~marks.usual) |
             marks.backslashes >> 63);
}

ALWAYS_INLINE unsigned traits_of(uint64_t wide, uint64_t backslashes) {
    return (wide ? STRING_WIDE : 0) | (backslashes ? STRING_ESCAPED : 0);
}

/* Each instruction set supplies `mark`, and gets its own copy of this loop. */
ALWAYS_INLINE const char *scan_blocks(const char *at, const char *end, unsigned *traits,
                                      ptrdiff_t width, struct marks (*mark)(const char *)) {
    unsigned found = 0;
    uint64_t wide = 0, backslashes = 0;
    while (end - at >= width) {
        struct marks marks = mark(at);
        if (is_prose(marks)) {
            wide |= marks.wide;
            backslashes |= marks.backslashes;
            at += width;
            continue;
        }
        ptrdiff_t advance = width;
        while (marks.stops) {
            int offset = __builtin_ctzll(marks.stops);
            size_t len = escape_length(at + offset, end, &found);
            if (len == 0) {
                wide |= marks.wide & ((UINT64_C(1) << offset) - 1);
                *traits |= found | traits_of(wide, backslashes);
                return at + offset;
            }
            marks.stops &= ~(UINT64_C(3) << offset); /* the escaped byte may be a stop itself */
            advance = MAX(advance, offset + 2);
        }
        wide |= marks.wide;
        at += advance;
    }
    *traits |= found | traits_of(wide, backslashes);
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
    return scan_blocks(at, end, traits, 16, mark_sse2);
}

__attribute__((target("avx2"))) ALWAYS_INLINE uint64_t bits_of(__m256i matches) {
    return (uint32_t)_mm256_movemask_epi8(matches);
}

__attribute__((target("avx2"))) ALWAYS_INLINE struct marks mark_avx2(const char *at) {
    struct marks marks = {0};
#pragma GCC unroll 2
    for (int half = 0; half < 64; half += 32) {
        __m256i bytes = _mm256_loadu_si256((const __m256i *)(const void *)(at + half));
        __m256i control = _mm256_cmpeq_epi8(_mm256_min_epu8(bytes, _mm256_set1_epi8(0x1F)), bytes);
        __m256i quotes = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8('"'));
        __m256i backslashes = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8('\\'));
        __m256i letters = _mm256_cmpeq_epi8(bytes, _mm256_set1_epi8('n'));
        marks.stops |= bits_of(_mm256_or_si256(control, _mm256_or_si256(quotes, backslashes)))
                       << half;
        marks.wide |= bits_of(bytes) << half;
        marks.backslashes |= bits_of(backslashes) << half;
        marks.usual |= bits_of(_mm256_or_si256(quotes, letters)) << half;
    }
    return marks;
}

__attribute__((target("avx2"))) static const char *scan_wide(const char *at, const char *end,
                                                             unsigned *traits) {
    return scan_blocks(at, end, traits, 64, mark_avx2);
}

__attribute__((target("avx512bw"))) ALWAYS_INLINE struct marks mark_avx512(const char *at) {
    __m512i bytes = _mm512_loadu_si512(at);
    uint64_t quotes = _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8('"'));
    uint64_t backslashes = _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8('\\'));
    return (struct marks){.stops = quotes | backslashes |
                                   _mm512_cmplt_epu8_mask(bytes, _mm512_set1_epi8(' ')),
                          .wide = _mm512_movepi8_mask(bytes),
                          .backslashes = backslashes,
                          .usual = quotes | _mm512_cmpeq_epi8_mask(bytes, _mm512_set1_epi8('n'))};
}

__attribute__((target("avx512bw"))) static const char *scan_widest(const char *at, const char *end,
                                                                   unsigned *traits) {
    return scan_blocks(at, end, traits, 64, mark_avx512);
}

/* Processors from before VBMI2 lower their clock to run AVX-512. */
static bool has_cheap_avx512(void) {
    return __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512vbmi2");
}

const char *string_scan(const char *at, const char *end, unsigned *traits) {
    if (end - at < 256 || !__builtin_cpu_supports("avx2"))
        return scan_narrow(at, end, traits);
    return has_cheap_avx512() ? scan_widest(at, end, traits) : scan_wide(at, end, traits);
}

size_t string_scanners(string_scanner *out[STRING_SCANNERS_MAX]) {
    out[0] = scan_plain;
    out[1] = scan_narrow;
    out[2] = scan_wide;
    out[3] = scan_widest;
    return !__builtin_cpu_supports("avx2") ? 2 : has_cheap_avx512() ? 4 : 3;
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
    return scan_blocks(at, end, traits, 16, mark_neon);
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
