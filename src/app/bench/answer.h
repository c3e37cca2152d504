/* answer.h: follows the reply to one call, and turns it into a record. One thread at a time. It
 * reads no clock. Owns its buffers, and borrows the order and the document. */
#pragma once
#include "app/bench/feed.h"
#include "app/bench/result.h"
#include "core/trace/meter.h"

struct bench_answer {
    const struct order *order;
    struct jdoc *doc;
    struct arena arena;
    struct reply reply;
    struct meter meter;
    struct sse_reader events;
    struct buf whole;          /* the body, if it is no stream */
    struct assembly *assembly; /* only where the text will be graded */
    struct histogram itl;
    int64_t counted_chunks, counted_tokens; /* by usage that came with each chunk */
    int http_status;
    bool in_events, is_stand_in, ended;
    enum call_status status;
    char code[72];
};

void answer_init(struct bench_answer *answer, const struct order *order, struct jdoc *doc);
void answer_free(struct bench_answer *answer);

/* Any of these may set `ended`, after which the rest do nothing. */
void answer_read_head(struct bench_answer *answer, const struct http_head *head);
void answer_read(struct bench_answer *answer, struct span bytes, int64_t now);
void answer_read_end(struct bench_answer *answer, int64_t now);
void answer_fail(struct bench_answer *answer, enum call_status status, const char *code);

/* Fills in the record of a call that ran from `start_time` to `now`, and adds its gaps. */
void answer_report(struct bench_answer *answer, int64_t start_time, int64_t now,
                   int64_t input_estimate, struct bench_record *record, struct gaps *gaps);
