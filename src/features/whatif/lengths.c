#include "features/whatif/lengths.h"

#include <math.h>
#include <stdlib.h>

enum { TOKENS_MAX = 1000000, LEAST_GUESS = 128 };
/* Answers of each of two models, and standard errors between their means. */
enum { AUTHOR_ENOUGH = 10, CLEAR_ERRORS = 3 };

/* Between two workflows that are alike: in their prompts' mean size and its deviation, and in their
 * answers' mean length. */
#define LIKE_SIZE 1.1
#define LIKE_DEVIATION 1.3
#define LIKE_LENGTH 2

static void moments_add(struct moments *moments, double value) {
    moments->count++;
    moments->sum += value;
    moments->squares += value * value;
}

static double mean_of(const struct moments *moments) {
    return moments->sum / moments->count;
}

static double variance_of(const struct moments *moments) {
    return fmax(moments->squares / moments->count - pow(mean_of(moments), 2), 0);
}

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
    if (trace->estimated_input_tokens > 0) {
        moments_add(&lengths->prompts, (double)trace->estimated_input_tokens);
        lengths->system_head = trace->system_head;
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
    if (author->is_borrowed)
        *author = (struct author){0};
    author->source = source;
    moments_add(&author->tokens, length.tokens);
}

/* NULL unless it has written enough. */
static const struct author *author_of(const struct lengths *lengths, const struct source *source) {
    size_t place = place_of_author(lengths, source);
    const struct author *author = place < LENGTHS_AUTHORS ? &lengths->authors[place] : NULL;
    return author && author->tokens.count >= AUTHOR_ENOUGH && author->tokens.sum ? author : NULL;
}

static bool are_within(double one, double other, double factor) {
    return one <= factor * other && other <= factor * one;
}

static bool have_like_prompts(const struct lengths *one, const struct lengths *other) {
    double slack = mean_of(&one->prompts) / 100; /* for prompts that are all of about one size */
    return one->system_head == other->system_head &&
           are_within(mean_of(&one->prompts), mean_of(&other->prompts), LIKE_SIZE) &&
           are_within(sqrt(variance_of(&one->prompts)) + slack,
                      sqrt(variance_of(&other->prompts)) + slack, LIKE_DEVIATION);
}

/* What to multiply the other workflow's lengths by; or NAN if they say nothing of this one's. */
static double scale_from(const struct lengths *lengths, const struct lengths *other,
                         const struct author *lent) {
    double scale = NAN;
    for (size_t i = 0; i < LENGTHS_AUTHORS && lengths->authors[i].source; i++) {
        const struct author *own = author_of(lengths, lengths->authors[i].source);
        if (!own || own->is_borrowed)
            continue;
        const struct author *same = author_of(other, own->source);
        if (same && !same->is_borrowed)
            return mean_of(&own->tokens) / mean_of(&same->tokens);
        if (have_like_prompts(lengths, other) &&
            are_within(mean_of(&own->tokens), mean_of(&lent->tokens), LIKE_LENGTH))
            scale = 1;
    }
    return scale;
}

void lengths_borrow(struct lengths *lengths, const struct lengths *other) {
    if (2 * other->filled > other->whole) /* its callers set its lengths */
        return;
    for (size_t i = 0; i < LENGTHS_AUTHORS && other->authors[i].source; i++) {
        const struct author *lent = author_of(other, other->authors[i].source);
        if (!lent || lent->is_borrowed || author_of(lengths, lent->source))
            continue;
        size_t place = place_of_author(lengths, lent->source);
        double scale = scale_from(lengths, other, lent);
        const struct moments *tokens = &lent->tokens;
        if (place < LENGTHS_AUTHORS && !isnan(scale))
            lengths->authors[place] = (struct author){
                lent->source,
                {tokens->count, scale * tokens->sum, scale * scale * tokens->squares},
                true};
    }
}

double lengths_factor(const struct lengths *lengths, const struct source *source,
                      const struct source *other) {
    const struct author *one = author_of(lengths, source), *rival = author_of(lengths, other);
    if (!one || !rival)
        return 1;
    const struct moments *a = &one->tokens, *b = &rival->tokens;
    double variance = variance_of(a) / a->count + variance_of(b) / b->count;
    return pow(mean_of(a) - mean_of(b), 2) > CLEAR_ERRORS * CLEAR_ERRORS * variance
               ? mean_of(a) / mean_of(b)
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
