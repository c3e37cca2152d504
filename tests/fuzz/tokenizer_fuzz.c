/* A tokenizer's file loads or is refused, and one that loads can count. */
#include "core/tokens/encoding.h"
#include "fuzz.h"

static void fuzz(struct span input) {
    struct span text = SPAN("ab  abc's <s> 12345\n\n\xEC\x95\x88\xEB\x85\x95 e\xCC\x81!");
    struct encoding encoding = {0};
    struct error error = {""};
    if ((span_starts(input, "{") ? encoding_read_json : encoding_read_tiktoken)(&encoding, input,
                                                                                &error)) {
        int64_t count = encoding_count(&encoding, text);
        CHECK(count == NONE || (count >= 0 && count <= 4 * (int64_t)text.len * SPLITS_MAX));
    } else {
        CHECK(error.message[0]);
    }
    encoding_free(&encoding);
}
