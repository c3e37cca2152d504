#include "tokens/estimate.h"

/* Hundredths of a token for one character, by its length in UTF-8: other alphabets take two bytes;
 * Hangul, Han and kana three; emoji four. */
enum { TWO_BYTES = 40, THREE_BYTES = 75, FOUR_BYTES = 150 };

int64_t estimate_character(uint32_t code_point) {
    if (code_point < 0x80)
        return estimate_ascii(1);
    return code_point < 0x800 ? TWO_BYTES : code_point < 0x10000 ? THREE_BYTES : FOUR_BYTES;
}

static inline uint8_t weigh_byte(uint8_t byte) {
    return (uint8_t)((byte < 0x80) * estimate_ascii(1) + (byte >= 0xC0) * TWO_BYTES +
                     (byte >= 0xE0) * (THREE_BYTES - TWO_BYTES) +
                     (byte >= 0xF0) * (FOUR_BYTES - THREE_BYTES));
}

WIDE_VECTORS int64_t estimate_text(struct span text) {
    enum { LANES = 32, ROUNDS = UINT16_MAX / FOUR_BYTES }; /* fixed counts let it vectorize */
    int64_t total = 0;
    size_t i = 0;
    while (i + LANES <= text.len) {
        uint16_t lanes[LANES] = {0};
        for (int round = 0; round < ROUNDS && i + LANES <= text.len; round++, i += LANES)
            for (size_t j = 0; j < LANES; j++)
                lanes[j] += weigh_byte((uint8_t)text.at[i + j]);
        for (size_t j = 0; j < LANES; j++)
            total += lanes[j];
    }
    for (; i < text.len; i++)
        total += weigh_byte((uint8_t)text.at[i]);
    return total;
}
