#include "app/bench/prompts.h"

#include <stdlib.h>

#include "app/bench/plan.h"
#include "app/bench/rows.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"

enum {
    COLUMN_PROMPT,
    COLUMN_MESSAGES,
    COLUMN_SYSTEM,
    COLUMN_PACER,
    COLUMN_MAX_TOKENS,
    COLUMN_EXPECT,
    COLUMN_EXPECT_KINDS,
    COLUMN_COUNT = COLUMN_EXPECT_KINDS + EXPECT_KIND_COUNT
};
static const char *const columns[COLUMN_COUNT] = {"prompt|text",
                                                  "messages",
                                                  "system",
                                                  "pacer",
                                                  "maxtokens|outputtokens|outputlength",
                                                  "expect",
                                                  "expectcontains",
                                                  "expectregex",
                                                  "expectjson"};
static const struct row_layout layout = {
    columns, COLUMN_COUNT, 1U << COLUMN_PROMPT | 1U << COLUMN_MESSAGES, "prompt or messages"};

/* Whether the text is an object, or a list that starts with one. */
static bool holds_object(struct span text, bool in_list) {
    struct jdoc doc = {.max_depth = 128};
    const struct jnode *root = jdoc_scan(&doc, text);
    bool found = jnode_has_type(in_list ? jnode_first(root) : root, J_OBJECT);
    jdoc_free(&doc);
    return found;
}

/* What is wrong with the row, or NULL. */
static const char *problem_of(const struct row_cell *cells, enum api api) {
    struct span messages = cells[COLUMN_MESSAGES].text;
    for (size_t column = 0; column < COLUMN_COUNT; column++)
        if (!text_is_utf8(cells[column].text))
            return "the text is not UTF-8; save the file as UTF-8";
    if (!cells[COLUMN_PROMPT].text.at == !messages.at)
        return messages.at ? "give prompt or messages, but not both" : "the prompt is missing";
    if (cells[COLUMN_PROMPT].json && cells[COLUMN_PROMPT].json->type >= J_ARRAY)
        return "the prompt must be a string; a conversation goes in messages";
    if (messages.at && !holds_object(messages, true))
        return "messages must be a JSON list of objects";
    if (cells[COLUMN_PACER].text.at && !holds_object(cells[COLUMN_PACER].text, false))
        return "pacer must be a JSON object";
    if ((api == API_COMPLETIONS || api == API_EMBEDDINGS) &&
        (messages.at || cells[COLUMN_SYSTEM].text.at))
        return "this route takes a plain prompt, without messages or system";
    return NULL;
}

static bool read_expect(const struct rows *rows, struct expect *expect, struct error *error) {
    for (int column = COLUMN_EXPECT; column < COLUMN_COUNT; column++) {
        const struct row_cell *cell = &rows->cells[column];
        enum expect_kind kind = (enum expect_kind)MAX(column - COLUMN_EXPECT_KINDS, 0);
        if (!cell->text.at)
            continue;
        bool is_json = cell->json ? kind == EXPECT_CONTAINS && cell->json->type >= J_ARRAY
                                  : column == COLUMN_EXPECT && span_starts(cell->text, "{");
        if (!(is_json ? expect_add_json(expect, cell->text, error)
                      : expect_add(expect, kind, cell->text, error)))
            return ROWS_FAIL(rows, error, "%s", error->message);
    }
    return true;
}

static struct prompt *add_prompt(struct prompts *prompts) {
    struct prompt *items = memory_grow(prompts->items, &prompts->capacity, prompts->count + 1,
                                       BENCH_CALLS_MAX, sizeof *items);
    return items ? &(prompts->items = items)[prompts->count++] : NULL;
}

static bool read_prompt(struct prompts *prompts, const struct rows *rows, enum api api,
                        struct error *error) {
    const struct row_cell *cells = rows->cells;
    const char *problem = problem_of(cells, api);
    if (problem)
        return ROWS_FAIL(rows, error, "%s", problem);
    struct arena *memory = &prompts->memory;
    struct prompt *prompt = add_prompt(prompts);
    if (prompt)
        *prompt =
            (struct prompt){.text = arena_copy(memory, cells[COLUMN_PROMPT].text),
                            .system = arena_copy(memory, cells[COLUMN_SYSTEM].text),
                            .messages = arena_copy(memory, span_trim(cells[COLUMN_MESSAGES].text)),
                            .pacer = arena_copy(memory, cells[COLUMN_PACER].text),
                            .max_tokens = NONE,
                            .line = rows->line};
    if (!prompt || memory->failed)
        return ROWS_FAIL(rows, error, "at most %d prompts and 1 GiB fit; use a part of the file",
                         BENCH_CALLS_MAX);
    if (cells[COLUMN_MAX_TOKENS].text.at &&
        !rows_tokens(rows, COLUMN_MAX_TOKENS, "max_tokens", &prompt->max_tokens, error))
        return false;
    for (size_t column = 0; column < COLUMN_COUNT; column++)
        if (column != COLUMN_MAX_TOKENS)
            prompts->hash = prompts->hash * 31 + span_hash(span_trim(cells[column].text));
    prompts->hash = prompts->hash * 31 + (uint64_t)prompt->max_tokens;
    return read_expect(rows, &prompt->expect, error);
}

/* A spreadsheet's last row: a label, and at most the sum of the numbers above. */
static bool ends_with_total(const struct prompts *prompts) {
    static const char *const labels[] = {"total", "totals", "grand total", "subtotal", "sum"};
    const struct prompt *last = &prompts->items[prompts->count - 1];
    int64_t sum = 0;
    for (const struct prompt *each = prompts->items; each < last; each++)
        sum += MAX(each->max_tokens, 0);
    struct span label = span_trim(last->text);
    label.len -= span_ends(label, ":");
    return last > prompts->items && span_index_nocase(label, labels, COUNT(labels)) != NONE &&
           !last->system.at && !last->pacer.at && !last->expect.contains && !last->expect.regex &&
           !last->expect.fields && (last->max_tokens == NONE || last->max_tokens == sum);
}

static bool read_all(struct prompts *prompts, const char *path, enum api api, struct error *error) {
    struct rows rows;
    enum read_result result = READ_FAILED;
    if (rows_open(&rows, path, &layout, error))
        while ((result = rows_next(&rows, error)) == READ_ONE &&
               read_prompt(prompts, &rows, api, error))
            continue;
    bool is_csv = !rows.is_json;
    rows_close(&rows);
    if (result != READ_END)
        return false;
    if (!prompts->count)
        return FAIL(error, "%s holds no prompt", path);
    return !is_csv || !ends_with_total(prompts) ||
           FAIL(error,
                "%s:%lld: this is a row of totals; remove it, or move it up if it is a prompt",
                path, (long long)prompts->items[prompts->count - 1].line);
}

struct prompts *prompts_load(const char *path, enum api api, struct error *error) {
    struct prompts *prompts = malloc(sizeof *prompts);
    if (!prompts)
        return FAIL_NULL(error, "out of memory");
    *prompts = (struct prompts){.memory = arena_with_limit(GIB)};
    if (read_all(prompts, path, api, error))
        return prompts;
    prompts_free(prompts);
    return NULL;
}

void prompts_free(struct prompts *prompts) {
    if (!prompts)
        return;
    for (size_t i = 0; i < prompts->count; i++)
        expect_free(&prompts->items[i].expect);
    free(prompts->items);
    arena_free(&prompts->memory);
    free(prompts);
}
