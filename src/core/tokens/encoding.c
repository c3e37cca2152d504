#include "core/tokens/encoding.h"

#include "core/tokens/compose.h"

struct counting {
    const struct encoding *encoding;
    pcre2_match_data *match;
    int64_t tokens;
    bool failed;
};

static void split_piece(struct counting *counting, struct span piece, size_t step);

static void split_after_space(struct counting *counting, struct span piece, size_t next_step) {
    struct buf spaced = buf_with_limit(piece.len + 1);
    buf_add_char(&spaced, ' ');
    buf_add(&spaced, piece);
    counting->failed |= spaced.failed;
    split_piece(counting, buf_span(&spaced), next_step);
    buf_free(&spaced);
}

static void split_by_pattern(struct counting *counting, struct span piece, size_t step) {
    const struct split *split = &counting->encoding->splits[step];
    const size_t *found = pcre2_get_ovector_pointer(counting->match);
    for (size_t at = 0; at < piece.len && !counting->failed;) {
        int result = pcre2_match(split->pattern, (PCRE2_SPTR)piece.at, piece.len, at,
                                 PCRE2_NO_UTF_CHECK | PCRE2_NOTEMPTY, counting->match, NULL);
        size_t from = result < 0 ? piece.len : found[0], to = result < 0 ? piece.len : found[1];
        counting->failed = (result < 0 && result != PCRE2_ERROR_NOMATCH) || from < at || to < from;
        if (!split->drops_gaps && from > at)
            split_piece(counting, span_between(piece.at + at, piece.at + from), step + 1);
        split_piece(counting, span_between(piece.at + from, piece.at + to), step + 1);
        at = to;
    }
}

static void split_piece(struct counting *counting, struct span piece, size_t step) {
    const struct encoding *encoding = counting->encoding;
    if (!piece.len || counting->failed)
        return;
    if (step == encoding->split_count) {
        int64_t tokens = bpe_count(&encoding->bpe, piece);
        counting->tokens += tokens;
        counting->failed = tokens == NONE;
    } else if (encoding->splits[step].pattern) {
        split_by_pattern(counting, piece, step);
    } else if (*piece.at == ' ') {
        split_piece(counting, piece, step + 1);
    } else {
        split_after_space(counting, piece, step + 1);
    }
}

/* Counts the next added token, and returns the text before it. */
static struct span take_until_added(struct counting *counting, const struct added *added,
                                    struct span *rest) {
    struct span token = added_find(added, *rest);
    struct span before = token.at ? span_between(rest->at, token.at) : *rest;
    counting->tokens += token.at != NULL;
    *rest = span_after(*rest, before.len + token.len);
    return before;
}

static void count_normalized(struct counting *counting, struct span text) {
    while (text.len)
        split_piece(counting,
                    take_until_added(counting, &counting->encoding->normalized_added, &text), 0);
}

static void count_composed(struct counting *counting, struct span text) {
    struct buf composed = buf_with_limit(COMPOSE_GROWTH_MAX * text.len);
    compose_text(&composed, text);
    counting->failed |= composed.failed;
    count_normalized(counting, buf_span(&composed));
    buf_free(&composed);
}

int64_t encoding_count(const struct encoding *encoding, struct span text) {
    struct counting counting = {.encoding = encoding, .match = pcre2_match_data_create(1, NULL)};
    if (!counting.match)
        return NONE;
    while (text.len) {
        struct span plain = take_until_added(&counting, &encoding->raw_added, &text);
        (encoding->composes ? count_composed : count_normalized)(&counting, plain);
    }
    pcre2_match_data_free(counting.match);
    return counting.failed ? NONE : counting.tokens;
}

void encoding_free(struct encoding *encoding) {
    lexicon_free(&encoding->raw_added.tokens);
    lexicon_free(&encoding->normalized_added.tokens);
    for (size_t i = 0; i < encoding->split_count; i++)
        pcre2_code_free(encoding->splits[i].pattern);
    bpe_free(&encoding->bpe);
    *encoding = (struct encoding){0};
}
