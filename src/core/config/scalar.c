/* The half of the reader that reads single values. */
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "core/config/config.h"
#include "core/config/reader.h"
#include "core/config/source.h"
#include "core/config/wildcard.h"
#include "lib/base/human.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

/* A mistaken value for an error: as written, so never a variable's value, and never a URL. */
static struct span shown(const struct node *node) {
    return strstr(node->text, "://") ? SPAN("(a URL)") : text_clip(span_of(node->text), 80);
}

/* Leaves the value in `reader->text`. */
static bool expand(struct reader *reader, const struct node *node) {
    if (node_is_blank(node))
        return REFUSE(reader, node, "the value is missing");
    if (node->kind != NODE_SCALAR)
        return REFUSE(reader, node, "expected a single value, not a %s",
                      node->kind == NODE_LIST ? "list" : "map");
    buf_clear(&reader->text);
    if (node->flag)
        buf_add_text(&reader->text, node->text);
    else if (!source_expand(span_of(node->text), &reader->text, reader->error))
        return REFUSE(reader, node, "%s", reader->error->message);
    if (reader->text.failed)
        return REFUSE_FULL(reader, node);
    if (span_trim(buf_span(&reader->text)).len)
        return true;
    if (span_contains(span_of(node->text), "${"))
        return REFUSE(reader, node, "the environment variable %s is empty", node->text);
    return REFUSE(reader, node, "the value is empty");
}

static struct span word(const struct reader *reader) {
    return span_trim(buf_span(&reader->text));
}

struct human key_bound(const struct key *key, int64_t value) {
    static const struct {
        enum key_type type;
        int64_t factor;
        const char *name;
    } units[] = {{KEY_DURATION, 86400000, "d"}, {KEY_DURATION, 1000, "s"}, {KEY_DURATION, 1, "ms"},
                 {KEY_SIZE, KIB * GIB, "TiB"},  {KEY_SIZE, GIB, "GiB"},    {KEY_SIZE, MIB, "MiB"},
                 {KEY_SIZE, KIB, "KiB"},        {KEY_SIZE, 1, "B"},        {KEY_SHARE, 1, "%"}};
    struct human amount;
    snprintf(amount.text, sizeof amount.text, "%" PRId64, value);
    for (size_t i = COUNT(units); i-- > 0;)
        if (units[i].type == key->type && value % units[i].factor == 0)
            snprintf(amount.text, sizeof amount.text, "%" PRId64 "%s", value / units[i].factor,
                     units[i].name);
    return amount;
}

static const char *number_noun(const struct key *key) {
    if (key->type == KEY_COUNT)
        return span_ends(span_of(key->name), "_ms") ? "a whole number of milliseconds"
                                                    : "a whole number";
    return key->type == KEY_DURATION ? "a duration with a unit"
           : key->type == KEY_SIZE   ? "a size with a unit"
           : key->type == KEY_SHARE  ? "a share with a percent sign"
                                     : "a number";
}

static bool parse_number(const struct key *key, struct span text, void *field) {
    if (key->type == KEY_DECIMAL) {
        double *decimal = field;
        return span_to_double(text, decimal) && !signbit(*decimal) && *decimal <= (double)key->max;
    }
    if (key->type == KEY_SHARE) {
        double *share = field, least = (double)key->min / 100;
        return units_parse_share(text, share) && *share <= (double)key->max / 100 &&
               (key->above_min ? *share > least : *share >= least);
    }
    int64_t *number = field;
    bool parsed = key->type == KEY_DURATION ? units_parse_duration(text, number)
                  : key->type == KEY_SIZE   ? units_parse_size(text, number)
                                            : span_to_count(text, number);
    return parsed && *number >= key->min && *number <= key->max;
}

static bool read_count_or_word(struct reader *reader, const struct key *key,
                               const struct node *node, int64_t *field) {
    /* A YAML 1.1 tool that rewrites the file turns off into false. */
    struct span text = span_is_nocase(word(reader), "false") ? SPAN("off") : word(reader);
    int position = span_index_nocase(text, key->choices, key->choice_count);
    *field = position == 0 ? FIRST_WORD : SECOND_WORD;
    return position != NONE || parse_number(key, text, field) ||
           REFUSE(reader, node, "expected %s, %s or %s %s %" PRId64 ", not \"%.*s\"",
                  key->choices[0], key->choices[1], number_noun(key),
                  key->min ? "from 1 to" : "up to", key->max, SPAN_ARG(shown(node)));
}

bool read_number(struct reader *reader, const struct key *key, const struct node *node,
                 void *field) {
    if (!expand(reader, node))
        return false;
    if (key->choices)
        return read_count_or_word(reader, key, node, field);
    if (parse_number(key, word(reader), field))
        return true;
    struct human min = key_bound(key, key->min), max = key_bound(key, key->max);
    return REFUSE(reader, node, "expected %s, from %s%s to %s, not \"%.*s\"", number_noun(key),
                  key->above_min ? "above " : "", min.text, max.text, SPAN_ARG(shown(node)));
}

bool read_switch(struct reader *reader, const struct node *node, bool *field) {
    if (!expand(reader, node))
        return false;
    int position = span_choice(word(reader), "false|true|no|yes|off|on");
    *field = position % 2;
    /* Not shown: forward_auth is an easy place to put a key by mistake. */
    return position != NONE || REFUSE(reader, node, "expected true or false");
}

bool read_choice(struct reader *reader, const struct key *key, const struct node *node,
                 int *field) {
    if (!expand(reader, node))
        return false;
    if ((*field = span_index_nocase(word(reader), key->choices, key->choice_count)) != NONE)
        return true;
    struct spelling spelling = {.word = word(reader)};
    struct buf message = buf_with_limit(KIB);
    for (size_t i = 0; i < key->choice_count; i++) {
        spelling_offer(&spelling, key->choices[i]);
        buf_add_text(&message, i == 0 ? "" : i + 1 < key->choice_count ? ", " : " or ");
        buf_add_text(&message, key->choices[i]);
    }
    buf_printf(&message, ", not \"%.*s\"", SPAN_ARG(shown(node)));
    if (spelling.best)
        buf_printf(&message, "; did you mean \"%s\"?", spelling.best);
    reader_report(reader, node, "expected %s", buf_text(&message));
    buf_free(&message);
    return false;
}

/* Puts the file's directory in front of the relative path in `reader->text`. */
static void anchor_path(struct reader *reader) {
    struct buf path = buf_take(&reader->text);
    const char *slash = reader->file ? strrchr(reader->file, '/') : NULL;
    buf_add(&reader->text, slash ? span_between(reader->file, slash + 1) : SPAN("./"));
    buf_add(&reader->text, span_after(buf_span(&path), span_starts(buf_span(&path), "./") ? 2 : 0));
    buf_free(&path);
}

bool read_text(struct reader *reader, const struct key *key, const struct node *node,
               const char **field) {
    if (!expand(reader, node))
        return false;
    if (key->refine && !key->refine(&reader->text, reader->error))
        return REFUSE(reader, node, "%s", reader->error->message);
    if (key->type == KEY_PATH && !node->flag && !span_starts(word(reader), "/"))
        anchor_path(reader);
    *field = arena_copy(reader->memory, buf_span(&reader->text)).at;
    return (*field && !reader->text.failed) || REFUSE_FULL(reader, node);
}

bool read_reference(struct reader *reader, const struct key *key, const struct node *node,
                    const void **field) {
    if (!expand(reader, node))
        return false;
    const struct names *names = &reader->collections[key->collection];
    *field = names_find(names, word(reader));
    if (*field && key->collection == COLLECTION_MODELS && wildcard_is(word(reader)))
        return REFUSE(reader, node, "\"%.*s\" stands for many models; define and name one of them",
                      SPAN_ARG(shown(node)));
    if (*field)
        return true;
    const char *noun = collection_nouns[key->collection];
    struct spelling spelling = {.word = word(reader)};
    for (size_t i = 0; i < names->count; i++)
        spelling_offer(&spelling, names_at(names, i));
    if (spelling.best)
        return REFUSE(reader, node, "unknown %s \"%.*s\"; did you mean \"%s\"?", noun,
                      SPAN_ARG(shown(node)), spelling.best);
    return REFUSE(reader, node, "unknown %s \"%.*s\"; define it under the top-level \"%ss\"", noun,
                  SPAN_ARG(shown(node)), noun);
}
