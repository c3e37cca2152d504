#include "core/context/packer.h"

#include "core/api/codec.h"
#include "core/context/clip.h"
#include "core/context/history.h"
#include "core/context/html.h"
#include "core/context/items.h"
#include "core/context/tools.h"
#include "lib/json/write.h"

#define SUMMARY_OPENING "Summary of the earlier conversation: "
#define UNLIMITED (INT64_MAX / 1000)

enum { SUMMARY_TOKENS_MIN = 32, SUMMARY_TOKENS_MAX = 512, TRIES_MAX = 6 };

struct packing {
    const struct pack_options *options;
    struct packed *packed;
    /* The request so far: the caller's, or `packed->body`. */
    struct span body;
    const struct jnode *json;
    struct jdoc doc, draft_doc;
    size_t limit;
    struct items items;
    struct history history;
};

/* What to keep. The items know whether they are chosen. */
struct selection {
    size_t cut;
    int64_t items_size, summary_tokens;
    int64_t size; /* foreseen, with the room for a summary */
};

static const struct jnode *conversation_of(const struct packing *p) {
    return jnode_get(p->json, codecs[p->options->api]->turns);
}

static bool measure(const struct packing *p, const struct jnode *json,
                    struct request_facts *facts) {
    struct request_names names;
    if (!json || !request_read(p->options->api, json, facts, &names, &p->packed->error))
        return false;
    p->packed->estimated_tokens = facts->input_tokens;
    request_count(p->options->api, json, &p->options->counter, facts);
    return true;
}

/* Takes `next`. If it is empty, nothing has changed. */
static bool go_on_with(struct packing *p, struct buf *next) {
    bool failed = next->failed;
    if (failed || next->len == 0) {
        buf_free(next);
        return !failed;
    }
    buf_free(&p->packed->body);
    p->packed->body = buf_take(next);
    p->body = buf_span(&p->packed->body);
    return (p->json = jdoc_scan(&p->doc, p->body)) != NULL;
}

static enum pack_verdict filter_tools(struct packing *p) {
    struct allow_lists lists = {&p->options->settings.tools,
                                jnode_get(jnode_get(p->json, "pacer"), "tools")};
    struct jedit edit;
    struct span parts[JEDIT_PARTS_MAX];
    struct buf next = buf_with_limit(p->body.len);
    jedit_init(&edit, p->body, p->body.len);
    bool allowed = tools_filter(p->json, lists, &edit, &p->packed->edits_past, &p->packed->error);
    size_t count = allowed && edit.count ? jedit_finish(&edit, parts) : 0;
    for (size_t i = 0; i < count; i++)
        buf_add(&next, parts[i]);
    next.failed |= edit.text.failed;
    jedit_free(&edit);
    return !go_on_with(p, &next) ? PACK_NO_MEMORY : allowed ? PACK_FITS : PACK_INVALID;
}

/* Where the newest assistant message starts, or else the body. */
static const char *newest_answer(const struct packing *p) {
    const char *at = p->body.at;
    JNODE_EACH(message, conversation_of(p))
        at = history_is_answer(message) ? message->at : at;
    return at;
}

static bool clip_results(struct packing *p) {
    int64_t tokens = p->options->settings.max_tool_result_tokens;
    struct buf next = buf_with_limit(p->limit);
    struct rewrite rewrite = {.rest = p->body, .out = &next};
    if (tokens != NONE)
        clip_tool_results(conversation_of(p), &p->options->counter, tokens, &rewrite);
    p->packed->edits_past |= rewrite.first_change && rewrite.first_change < newest_answer(p);
    rewrite_finish(&rewrite);
    return go_on_with(p, &next);
}

/* Where text can go ahead of a user message's own; absent if nowhere. Results must stay first. */
static struct span start_of(const struct jnode *content, bool *is_part) {
    *is_part = jnode_has_type(content, J_ARRAY);
    JNODE_EACH(part, content)
        if (!history_is_result(part))
            return (struct span){part->at, 0};
    return span_head(jnode_inner(content), 0);
}

static struct span start_of_entry(const struct packing *p, size_t index, bool *is_part) {
    if (index == p->history.count) /* on Responses, the whole input may be one string */
        return start_of(p->history.count ? NULL : conversation_of(p), is_part);
    return start_of(jnode_get(p->history.entries[index].message, "content"), is_part);
}

static void open_part(enum api api, bool is_part, struct buf *out) {
    if (is_part)
        buf_printf(out, "{\"type\":\"%s\",\"text\":\"", codecs[api]->text_part);
}

static void close_part(bool is_part, struct buf *out) {
    buf_add_text(out, is_part ? "\"}," : "");
}

static void write_selection(const struct packing *p, const struct selection *selection,
                            struct buf *out) {
    const struct history *history = &p->history;
    struct rewrite rewrite = {.rest = p->body, .out = out};
    struct summary_slot *slot = &p->packed->slot;
    for (size_t i = 0; i < selection->cut; i++)
        if (!history_keeps(history, i, selection->cut))
            rewrite_splice(&rewrite, span_between(history->entries[i].message->at,
                                                  history->entries[i + 1].message->at));
    *slot = (struct summary_slot){0};
    struct span place =
        selection->summary_tokens ? start_of_entry(p, selection->cut, &slot->is_part) : SPAN_NONE;
    if (place.at) {
        slot->offset = rewrite_splice(&rewrite, place)->len;
        slot->tokens = selection->summary_tokens;
    }
    if (selection->items_size) {
        bool is_part;
        rewrite_splice(&rewrite, start_of_entry(p, history->question, &is_part));
        open_part(p->options->api, is_part, out);
        items_write(&p->items, out);
        close_part(is_part, out);
    }
    rewrite_finish(&rewrite);
}

static int64_t cuttable_size(const struct packing *p) {
    return p->options->cuts_history ? p->history.cuttable_size : 0;
}

/* A quarter to a half of the room that turns have. As a power of two it holds still while that
 * room varies a little from turn to turn. */
static int64_t step_for(const struct packing *p, int64_t cap, int64_t whole) {
    int64_t room = cap * 100 - (whole - p->history.cuttable_size), step = 1;
    for (size_t i = p->history.newest_turn; i < p->history.count; i++)
        room += p->history.entries[i].size;
    while (step * 4 <= room)
        step *= 2;
    return step;
}

/* `whole` is the size without items, and `room` what is aimed at. */
static struct selection select_within(struct packing *p, int64_t cap, int64_t room, int64_t whole) {
    const struct history *history = &p->history;
    int64_t least = whole - cuttable_size(p);
    struct selection s = {
        .items_size = items_choose(&p->items, room - least, p->options->settings.max_items)};
    s.size = whole + s.items_size;
    if (s.size <= room || !cuttable_size(p))
        return s;
    int64_t spare = MIN(MIN(cap / 8, SUMMARY_TOKENS_MAX), (room - least - s.items_size) / 100);
    s.summary_tokens = p->options->transcript_limit && spare >= SUMMARY_TOKENS_MIN ? spare : 0;
    s.size += s.summary_tokens * 100;
    s.cut = history_find_cut(history, s.size - room, step_for(p, cap, whole));
    for (size_t i = 0; i < s.cut; i++)
        s.size -= history_keeps(history, i, s.cut) ? 0 : history->entries[i].size;
    return s;
}

static int64_t cap_for(const struct pack_options *options, int64_t least) {
    for (size_t i = 0; i < options->cap_count; i++)
        if (options->caps[i] * 100 >= least || i + 1 == options->cap_count)
            return options->caps[i];
    return UNLIMITED;
}

/* The sizes of pieces add up only nearly, so each draft is measured, and the next aims lower. */
static enum pack_verdict fit(struct packing *p) {
    struct packed *packed = p->packed;
    const struct request_facts unchanged = packed->facts;
    int64_t estimated = packed->estimated_tokens;
    int64_t whole = unchanged.input_tokens * 100;
    int64_t least = whole - cuttable_size(p) + items_choose(&p->items, 0, 0);
    int64_t cap = cap_for(p->options, least), room = cap * 100;
    int64_t all = whole + items_choose(&p->items, UNLIMITED, p->options->settings.max_items);
    if (p->items.count && all <= 2 * room) /* it may fit after all, which only a draft shows */
        room = MAX(room, all);
    struct buf draft = buf_with_limit(p->limit);
    struct selection selection = {0};
    int64_t over = 1;
    for (int tries = 1; over > 0 && room > 0; tries++) {
        room = tries < TRIES_MAX && room > least ? room : 0;
        selection = select_within(p, cap, room, whole);
        buf_clear(&draft);
        write_selection(p, &selection, &draft);
        packed->facts = unchanged;
        packed->estimated_tokens = estimated;
        if (draft.failed || (draft.len && !measure(p, jdoc_scan(&p->draft_doc, buf_span(&draft)),
                                                   &packed->facts))) {
            buf_free(&draft);
            return PACK_NO_MEMORY;
        }
        over = packed->facts.input_tokens + packed->slot.tokens - cap;
        room = room ? MAX(MIN(room, selection.size) - over * 100, 1) : 0;
    }
    /* An earlier turn had items of its own, which the caller's history does not hold. */
    packed->edits_past |= selection.cut || (p->items.count && newest_answer(p) > p->body.at);
    if (packed->slot.tokens)
        history_add_transcript(&p->history, selection.cut, p->options->transcript_limit,
                               &packed->transcript);
    if (draft.len) {
        buf_free(&packed->body);
        packed->body = buf_take(&draft);
    }
    buf_free(&draft);
    return over > 0 ? PACK_TOO_LARGE : PACK_FITS;
}

static enum pack_verdict place_and_cut(struct packing *p) {
    const struct pack_options *options = p->options;
    bool fits = !options->cap_count || p->packed->facts.input_tokens <= options->caps[0], is_part;
    if (fits && !p->items.count)
        return PACK_FITS;
    if (!history_read(&p->history, conversation_of(p), &options->counter))
        return PACK_NO_MEMORY;
    if (!p->items.count || start_of_entry(p, p->history.question, &is_part).at)
        return fit(p);
    error_format(&p->packed->error,
                 "pacer.context goes into the newest user message, and the request has none with "
                 "content. Add one, or leave the items out.");
    return PACK_INVALID;
}

static bool check_required_items(const struct packing *p) {
    for (size_t i = 0; i < p->items.count; i++)
        if (p->items.all[i].required && p->items.all[i].is_unreadable)
            return FAIL(&p->packed->error,
                        "pacer.context[%zu] is required, and its HTML is too deeply nested or too "
                        "tangled to be turned into text for certain. Send it as text.",
                        i);
    return true;
}

static enum pack_verdict pack(struct packing *p) {
    struct packed *packed = p->packed;
    if (!measure(p, p->json, &packed->facts) ||
        !items_read(&p->items, jnode_get(jnode_get(p->json, "pacer"), "context"),
                    &p->options->counter))
        return PACK_NO_MEMORY;
    int64_t sent = packed->facts.input_tokens;
    enum pack_verdict verdict = check_required_items(p) ? filter_tools(p) : PACK_INVALID;
    if (verdict != PACK_FITS)
        return verdict;
    if (!clip_results(p) || (packed->body.len && !measure(p, p->json, &packed->facts)))
        return PACK_NO_MEMORY;
    verdict = place_and_cut(p);
    items_list_dropped(&p->items, PACK_DROPPED_MAX, &packed->dropped);
    packed->trimmed_tokens = MAX(sent - packed->facts.input_tokens, 0);
    return packed->dropped.failed ? PACK_NO_MEMORY : verdict;
}

enum pack_verdict pack_request(const struct pack_options *options, struct span body,
                               const struct jnode *json, struct packed *packed) {
    *packed = (struct packed){.dropped = buf_with_limit(2 * (size_t)PACK_DROPPED_MAX),
                              .transcript = buf_with_limit(options->transcript_limit)};
    struct packing p = {.options = options,
                        .packed = packed,
                        .body = body,
                        .doc = {.max_depth = options->json_depth, .skip_array_numbers = true},
                        .limit = (HTML_GROWTH_MAX + 4) * body.len + 64 * KIB};
    p.draft_doc = p.doc;
    p.json = json ? json : jdoc_scan(&p.doc, body);
    enum pack_verdict verdict = pack(&p);
    history_free(&p.history);
    items_free(&p.items);
    jdoc_free(&p.doc);
    jdoc_free(&p.draft_doc);
    return verdict;
}

/* A request's estimate may count the escapes in a string too, so they must fit as well. */
static struct span clip_summary(const struct counter *counter, struct span summary, int64_t room,
                                int64_t *size) {
    struct buf escaped = buf_with_limit(6 * summary.len);
    for (int64_t aim = room;; aim = aim * room / *size) {
        summary = clip_text(counter, summary, aim);
        buf_clear(&escaped);
        jwrite_inner(&escaped, summary);
        *size = counter_text(counter, counter_is_exact(counter) ? summary : buf_span(&escaped));
        if (*size <= room || summary.len == 0)
            break;
    }
    buf_free(&escaped);
    return summary;
}

int64_t pack_add_summary(const struct pack_options *options, struct span body,
                         struct summary_slot slot, struct span summary, struct buf *out) {
    enum { SEAMS = 300 }; /* the blank line, and tokens that form where pieces meet */
    int64_t framing = counter_text(&options->counter, SPAN(SUMMARY_OPENING)) + SEAMS, size;
    struct span kept = clip_summary(&options->counter, summary, slot.tokens * 100 - framing, &size);
    bool is_cut = kept.len < summary.len;
    if (is_cut) {
        framing += counter_text(&options->counter, SPAN(CLIP_MARK)) + 100;
        kept = clip_summary(&options->counter, kept, slot.tokens * 100 - framing, &size);
    }
    buf_add(out, span_head(body, slot.offset));
    open_part(options->api, slot.is_part, out);
    buf_add_text(out, SUMMARY_OPENING);
    jwrite_inner(out, kept);
    jwrite_inner(out, is_cut ? SPAN(CLIP_MARK) : SPAN(""));
    buf_add_text(out, "\\n\\n");
    close_part(slot.is_part, out);
    buf_add(out, span_after(body, slot.offset));
    return estimate_tokens(framing + size);
}

void packed_free(struct packed *packed) {
    buf_free(&packed->body);
    buf_free(&packed->dropped);
    buf_free(&packed->transcript);
}
