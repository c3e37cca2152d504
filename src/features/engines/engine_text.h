/* engine_text.h: reads an engine's figures out of Prometheus text, as it arrives in pieces.
 * Pure functions over plain data of a fixed size. It knows the names that vLLM, SGLang, TGI and
 * llama.cpp use, and passes over all other lines, and any that is malformed or too long. */
#pragma once
#include "services/store/engine_samples.h"

enum engine_series {
    SERIES_WAITING,
    SERIES_RUNNING,
    SERIES_KV_USE,
    SERIES_HIT_RATE,
    SERIES_KV_TOKENS,
    /* The rest are counters. */
    SERIES_HITS,
    SERIES_QUERIES,
    SERIES_PREEMPTIONS,
    SERIES_QUEUE_SECONDS,
    SERIES_QUEUE_COUNT,
    SERIES_PREFILL_SECONDS,
    SERIES_PREFILL_COUNT,
    SERIES_DECODE_SECONDS,
    SERIES_DECODE_COUNT,
    SERIES_COUNT
};

/* One page's values, over all label sets: finite and not negative, or NAN where it had none. */
struct engine_reading {
    double values[SERIES_COUNT];
};

enum { ENGINE_LINE_MAX = 2048 };

struct engine_text {
    struct engine_reading reading;
    const char *names[SERIES_COUNT]; /* that gave each value; an older one may be there too */
    size_t line_len;                 /* of the unfinished line; past the limit if it is too long */
    char line[ENGINE_LINE_MAX];
};

void engine_text_init(struct engine_text *text);
void engine_text_add(struct engine_text *text, struct span piece);
/* Completes `reading`. False if the page had none of the known names. */
MUST_USE bool engine_text_finish(struct engine_text *text);

/* Sets a sample's figures. `earlier` is the reading of `seconds` before, or NULL. */
void engine_reading_compare(const struct engine_reading *earlier, const struct engine_reading *now,
                            double seconds, double figures[ENGINE_FIGURE_COUNT]);
