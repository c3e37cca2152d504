#include "core/tokens/estimate.h"

#if defined(__x86_64__)
#include <immintrin.h>
#endif

/* Hundredths of a token for one character, by its length in UTF-8: other alphabets take two bytes;
 * Hangul, Han and kana three; emoji four. */
enum { ONE_BYTE = ESTIMATE_OF_ASCII, TWO_BYTES = 40, THREE_BYTES = 75, FOUR_BYTES = 150 };

int64_t estimate_character(uint32_t code_point) {
    if (code_point < 0x80)
        return estimate_ascii(1);
    return code_point < 0x800 ? TWO_BYTES : code_point < 0x10000 ? THREE_BYTES : FOUR_BYTES;
}

/* By a byte's upper four bits. A character's first byte carries all of its weight. */
static const uint8_t weights[16] = {
    ONE_BYTE, ONE_BYTE, ONE_BYTE,          ONE_BYTE,  ONE_BYTE,    ONE_BYTE,
    ONE_BYTE, ONE_BYTE, [0xC] = TWO_BYTES, TWO_BYTES, THREE_BYTES, FOUR_BYTES};

/* These weigh the whole blocks at the front, and take them off. */
#if defined(__x86_64__)
__attribute__((target("avx2"))) static int64_t weigh_blocks_avx2(struct span *text) {
    __m256i table =
        _mm256_broadcastsi128_si256(_mm_loadu_si128((const __m128i *)(const void *)weights));
    __m256i zero = _mm256_setzero_si256(), sums = zero;
    size_t i = 0;
    for (; i + sizeof sums <= text->len; i += sizeof sums) {
        __m256i bytes = _mm256_loadu_si256((const __m256i *)(const void *)(text->at + i));
        __m256i upper = _mm256_and_si256(_mm256_srli_epi16(bytes, 4), _mm256_set1_epi8(15));
        sums = _mm256_add_epi64(sums, _mm256_sad_epu8(_mm256_shuffle_epi8(table, upper), zero));
    }
    *text = span_after(*text, i);
    return sums[0] + sums[1] + sums[2] + sums[3];
}

static int64_t weigh_blocks(struct span *text) {
    return __builtin_cpu_supports("avx2") ? weigh_blocks_avx2(text) : 0;
}
#else
static int64_t weigh_blocks(struct span *text) {
    enum { BLOCK = 64 }; /* a fixed count, and no table, let the compiler vectorize */
    int64_t total = 0;
    for (; text->len >= BLOCK; *text = span_after(*text, BLOCK)) {
        uint16_t sum = 0;
        for (size_t i = 0; i < BLOCK; i++) {
            uint8_t byte = (uint8_t)text->at[i];
            sum += byte < 0x80   ? ONE_BYTE
                   : byte < 0xC0 ? 0
                   : byte < 0xE0 ? TWO_BYTES
                   : byte < 0xF0 ? THREE_BYTES
                                 : FOUR_BYTES;
        }
        total += sum;
    }
    return total;
}
#endif

int64_t estimate_text(struct span text) {
    int64_t total = weigh_blocks(&text);
    for (size_t i = 0; i < text.len; i++)
        total += weights[(uint8_t)text.at[i] >> 4];
    return total;
}
