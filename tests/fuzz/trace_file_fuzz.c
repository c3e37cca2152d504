/* The files that `pacer bench` and `pacer compare` read, and traces and rollups as stored. */
#include "app/bench/prompts.h"
#include "app/bench/saved.h"
#include "app/bench/trace_file.h"
#include "core/trace/aggregate.h"
#include "fuzz.h"

static void read_arrivals(struct span input, unsigned choice) {
    struct bench_plan plan;
    struct error error;
    CHECK(plan_init(&plan));
    struct bench_group like = plan_blank_group();
    like.is_replay = choice & 1;
    *(like.is_replay ? &like.trace_file : &like.lengths_file) = as_file(input);
    struct bench_group *group = plan_add_group(&plan, &like, SPAN("all"), &error);
    CHECK(group);
    if (trace_file_load(&plan, group, &error))
        for (size_t i = 0; group->is_replay && i < group->shapes.count; i++)
            CHECK(group->shapes.items[i].at_us >= (i ? group->shapes.items[i - 1].at_us : 0));
    plan_free(&plan);
}

static void read_stored(struct span input) {
    struct record record;
    struct aggregate aggregate = {0};
    struct buf again = buf_with_limit(OUTPUT_MAX);
    if (record_decode(&record, 1, input) && aggregate_add_record(&aggregate, &record)) {
        record_encode(&record.trace, &again);
        CHECK(record_decode(&record, 1, buf_span(&again)));
    }
    buf_clear(&again);
    if (aggregate_merge_encoded(&aggregate, input))
        aggregate_encode(&aggregate, &again);
    for (size_t i = 0; i < SPREAD_COUNT; i++)
        histogram_percentile(&aggregate.spreads[i], 0.95);
    aggregate_free(&aggregate);
    buf_free(&again);
}

static void fuzz(struct span input) {
    unsigned choice = take_byte(&input) % 5;
    struct error error;
    if (choice < 2) {
        read_arrivals(input, choice);
    } else if (choice == 2) {
        prompts_free(prompts_load(as_file(input), API_CHAT, &error));
    } else if (choice == 3) {
        struct saved saved;
        CHECK(saved_read(&saved, as_file(input), NULL, &error) || error.message[0]);
        saved_free(&saved);
    } else {
        read_stored(input);
    }
}
