/* Embeddings: a unit vector for each input, which depends only on that input's bytes. */
#include <inttypes.h>
#include <math.h>
#include <openssl/evp.h>

#include "app/sim/writer.h"
#include "lib/base/random.h"

static double next_coordinate(struct random *random) {
    return random_unit(random) - 0.5;
}

static double scale_of(struct random random, int64_t dimensions) {
    double squares = 0;
    for (int64_t i = 0; i < dimensions; i++)
        squares += pow(next_coordinate(&random), 2);
    return 1 / sqrt(squares);
}

static void write_floats(struct random random, int64_t dimensions, struct buf *out) {
    double scale = scale_of(random, dimensions);
    for (int64_t i = 0; i < dimensions; i++)
        buf_printf(out, "%c%.9g", i ? ',' : '[', (float)(next_coordinate(&random) * scale));
    buf_add_char(out, ']');
}

/* Little-endian floats, three at a time: twelve bytes need no padding. */
static void write_base64(struct random random, int64_t dimensions, struct buf *out) {
    double scale = scale_of(random, dimensions);
    buf_add_char(out, '"');
    while (dimensions > 0) {
        unsigned char bytes[12], text[17];
        int len = 0;
        for (; len < (int)sizeof bytes && dimensions > 0; dimensions--) {
            float value = (float)(next_coordinate(&random) * scale);
            uint32_t bits;
            memcpy(&bits, &value, sizeof bits);
            for (int shift = 0; shift < 32; shift += 8)
                bytes[len++] = (unsigned char)(bits >> shift);
        }
        buf_add(out, (struct span){(char *)text, (size_t)EVP_EncodeBlock(text, bytes, len)});
    }
    buf_add_char(out, '"');
}

static void write_whole(struct sim_plan *p, struct buf *out) {
    buf_printf(out, "{\"object\":\"list\",\"model\":\"%s\",\"data\":[", p->model.at);
    for (int64_t i = 0; i < p->vector_count; i++) {
        buf_printf(out,
                   "%s{\"object\":\"embedding\",\"index\":%" PRId64 ",\"embedding\":", i ? "," : "",
                   i);
        (p->base64 ? write_base64 : write_floats)((struct random){p->vector_seeds[i]},
                                                  p->dimensions, out);
        buf_add_char(out, '}');
    }
    buf_printf(out, "],\"usage\":{\"prompt_tokens\":%" PRId64 ",\"total_tokens\":%" PRId64 "}}",
               p->input_tokens, p->input_tokens);
}

const struct sim_writer sim_embeddings_writer = {.whole = write_whole};
