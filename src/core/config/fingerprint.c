/* Condenses the settings that can change an answer, for cache keys. It reads the file's own text,
 * key by key, so a new key counts unless it is listed as neutral. */
#include "core/config/sections.h"
#include "core/config/source.h"

/* These decide when an answer comes or what it costs, or concern answers that are never stored. */
static const char *const neutral_keys[] = {
    /* Of a budget. */
    "max_ttft_ms", "max_tpot_ms", "max_first_answer_ms", "max_total_ms", "max_stall_ms",
    "max_attempt_ms", "max_retries", "backup_after_ms", "on_late", "on_deadline", "class",
    "error_budget", "fallback_reply", "messages", "cache", "async", "approval", "job",
    /* Of an upstream. */
    "connect_timeout_ms", "breaker", "concurrency", "requests_per_minute", "tokens_per_minute",
    "metrics_url", "provider", "token_timeout_ms"};

/* Any text that names a model stands for that model's settings too. */
static void add_node(struct reader *reader, const struct node *node, struct buf *out) {
    buf_clear(&reader->text);
    if (node->text && !source_expand(span_of(node->text), &reader->text, reader->error))
        buf_add_text(&reader->text, node->text); /* no key has read it, so it means nothing */
    const struct model *model =
        names_find(&reader->collections[COLLECTION_MODELS], buf_span(&reader->text));
    buf_printf(out, "%d%d %zu %zu:%s%zu:", (int)node->kind, node->plain, node->count,
               span_of(node->key).len, node->key ? node->key : "", reader->text.len);
    buf_add(out, buf_span(&reader->text));
    buf_add(out, MAP_KEY((uint64_t){model ? model->fingerprint : 0}));
    out->failed |= reader->text.failed;
    for (size_t i = 0; i < node->count; i++)
        add_node(reader, &node->children[i], out);
}

/* Adds to `*sum`, so that the order of keys does not matter. */
static bool add_key(struct reader *reader, const struct node *node, uint64_t *sum) {
    if (node_is_blank(node) ||
        span_index(span_of(node->key), neutral_keys, COUNT(neutral_keys)) != NONE)
        return true;
    struct buf text = buf_with_limit(256 * MIB);
    struct digest digest;
    add_node(reader, node, &text);
    bool ok = !text.failed && digest_bytes(buf_span(&text), &digest);
    buf_free(&text);
    *sum += ok ? digest_hash(&digest) : 0;
    return ok || REFUSE_FULL(reader, node);
}

bool fingerprint_keys(struct reader *reader, const struct node *map, uint64_t *sum) {
    for (size_t i = 0; i < map->count; i++)
        if (!add_key(reader, &map->children[i], sum))
            return false;
    return true;
}

bool fingerprint_budget(struct reader *reader, const struct node *map, const uint64_t **rows) {
    uint64_t *made = arena_array(reader->memory, budget_section.key_count, sizeof *made);
    if (!(*rows = made))
        return REFUSE_FULL(reader, map);
    for (size_t i = 0; i < budget_section.key_count; i++)
        if (!add_key(reader, tree_get(map, budget_section.keys[i].name), &made[i]))
            return false;
    return true;
}

uint64_t workflow_fingerprint(const struct workflow *workflow, uint64_t rules) {
    uint64_t sum = 0, replaced = 0;
    for (size_t i = workflow->rule_count; i--;) {
        const struct overrides *set = &workflow->rules[i].set;
        uint64_t rows = rules >> i & 1 ? set->keys & ~replaced : 0;
        for (replaced |= rows; rows; rows &= rows - 1)
            sum += set->fingerprints[__builtin_ctzll(rows)];
    }
    for (size_t row = 0; row < budget_section.key_count; row++)
        sum += replaced >> row & 1 ? 0 : workflow->fingerprints[row];
    return sum;
}
