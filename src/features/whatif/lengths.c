#include "features/whatif/lengths.h"

#include <math.h>
#include <stdlib.h>

enum { TOKENS_MAX = 1000000, LEAST_GUESS = 128 };
/* Answers of each of two models, and standard errors between their means. */
enum { AUTHOR_ENOUGH = 10, CLEAR_ERRORS = 3 };

static bool fills_callers_cap(const struct trace *trace) {
    return trace->requested_output_tokens > 0 &&
           trace->usage.output >= trace->requested_output_tokens;
}

struct length length_of(const struct trace *trace) {
    bool is_whole = trace->status == CALL_OK && trace->usage.output >= 0 &&
                    !(trace->degraded & DEGRADED_STAND_IN) &&
                    (!trace->hit_output_cap || fills_callers_cap(trace));
    return (struct length){(int32_t)MIN(MAX(trace->usage.output, 0), TOKENS_MAX), !is_whole};
}

void lengths_add(struct lengths *lengths, const struct trace *trace) {
    struct length length = length_of(trace);
    if (!trace->usage.estimated && trace->usage.input > 0 && trace->estimated_input_tokens > 0) {
        lengths->input_tokens += (double)trace->usage.input;
        lengths->input_estimates += (double)trace->estimated_input_tokens;
    }
    lengths->whole += !length.is_bound;
    lengths->filled += !length.is_bound && fills_callers_cap(trace);
    if (length.is_bound && !length.tokens)
        return;
    uint64_t place = lengths->seen++ < LENGTHS_SAMPLE
                         ? lengths->count++
                         : random_below(&lengths->random, (uint64_t)lengths->seen);
    if (place < LENGTHS_SAMPLE)
        lengths->sample[place] = length;
}

static size_t place_of_author(const struct lengths *lengths, const struct source *source) {
    size_t i = 0;
    while (i < LENGTHS_AUTHORS && lengths->authors[i].source &&
           lengths->authors[i].source != source)
        i++;
    return i;
}

void lengths_add_author(struct lengths *lengths, const struct trace *trace,
                        const struct source *source) {
    struct length length = length_of(trace);
    size_t place = place_of_author(lengths, source);
    if (length.is_bound || place == LENGTHS_AUTHORS)
        return;
    struct author *author = &lengths->authors[place];
    author->source = source;
    author->count++;
    author->sum += length.tokens;
    author->squares += (double)length.tokens * length.tokens;
}

double lengths_factor(const struct lengths *lengths, const struct source *source,
                      const struct source *other) {
    const size_t places[] = {place_of_author(lengths, source), place_of_author(lengths, other)};
    double means[2], variance = 0;
    for (size_t i = 0; i < 2; i++) {
        const struct author *author = &lengths->authors[places[i]];
        if (places[i] == LENGTHS_AUTHORS || author->count < AUTHOR_ENOUGH || !author->sum)
            return 1;
        means[i] = author->sum / author->count;
        variance += (author->squares / author->count - means[i] * means[i]) / author->count;
    }
    return pow(means[0] - means[1], 2) > CLEAR_ERRORS * CLEAR_ERRORS * variance
               ? means[0] / means[1]
               : 1;
}

static int by_tokens(const void *a, const void *b) {
    const struct length *one = a, *other = b;
    int order = COMPARE(one->tokens, other->tokens);
    return order ? order : COMPARE(one->is_bound, other->is_bound);
}

void lengths_conclude(struct lengths *lengths) {
    qsort(lengths->sample, lengths->count, sizeof *lengths->sample, by_tokens);
}

/* A bound hands its turn to the longer ones, which gives the Kaplan-Meier distribution. */
struct length lengths_draw(const struct lengths *lengths, int64_t least, int64_t callers_cap,
                           struct random *random) {
    if (callers_cap != NONE && 2 * lengths->filled > lengths->whole &&
        random_unit(random) * (double)lengths->whole < (double)lengths->filled)
        return (struct length){(int32_t)MIN(callers_cap, TOKENS_MAX), false};
    for (size_t first = 0;;) {
        while (first < lengths->count && lengths->sample[first].tokens <= least)
            first++;
        if (first == lengths->count)
            break;
        struct length drawn = lengths->sample[first + random_below(random, lengths->count - first)];
        if (!drawn.is_bound)
            return drawn;
        least = drawn.tokens;
    }
    double guess = (double)(least ? least + 1 : LEAST_GUESS) / sqrt(1 - random_unit(random));
    return (struct length){(int32_t)fmin(guess, TOKENS_MAX), true};
}

int64_t lengths_input(const struct lengths *lengths, int64_t estimate) {
    double factor = lengths->input_estimates ? lengths->input_tokens / lengths->input_estimates : 1;
    return MAX(llround(factor * (double)estimate), 1);
}
