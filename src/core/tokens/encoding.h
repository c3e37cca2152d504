/* encoding.h: all the steps from a text to its count: added tokens are taken out, the rest is
 * normalized and split, and each piece is merged. Private to tokens/.
 * Owns all that it points to. One thread fills a zeroed one; then any may count with it. */
#pragma once
#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "core/tokens/added.h"
#include "core/tokens/bpe.h"
#include "lib/base/error.h"

enum { SPLITS_MAX = 8 };

struct split {
    pcre2_code *pattern; /* NULL to put a space in front of each piece that has none */
    bool drops_gaps;     /* else what lies between two matches is a piece too */
};

struct encoding {
    struct added raw_added, normalized_added;
    bool composes; /* to NFC */
    struct split splits[SPLITS_MAX];
    size_t split_count;
    struct bpe bpe;
};

extern const char gpt2_pattern[];

/* split.c. `pattern` is absent for the step that adds a space. */
MUST_USE bool encoding_add_split(struct encoding *encoding, struct span pattern, bool drops_gaps,
                                 struct error *error);
/* tiktoken_file.c and tokenizer_json.c. After a failure the encoding must still be freed. */
MUST_USE bool encoding_read_tiktoken(struct encoding *encoding, struct span file,
                                     struct error *error);
MUST_USE bool encoding_read_json(struct encoding *encoding, struct span file, struct error *error);

/* For valid UTF-8. NONE without memory, or if a pattern backtracks past its limit. */
int64_t encoding_count(const struct encoding *encoding, struct span text);
/* Leaves it zeroed. */
void encoding_free(struct encoding *encoding);
