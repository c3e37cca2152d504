/* Puts a decoded conversation in the order that llm.h promises to encoders. */
#include "core/api/codec.h"
#include "core/api/translate/decode.h"
#include "core/api/translate/encode.h"
#include "core/api/translate/translate.h"

enum { PAIRING_WORK_MAX = 1 << 21, SEEN_IDS = 1024, PROBES_MAX = 8, CACHE_MARKS_MAX = 4 };
#define OWN_ID_PREFIX "pacer_call_"

struct arranging {
    struct llm_request *r;
    const struct codec *codec;
    struct llm_part **system_end, **turn_end;
    bool awaits_results;
    size_t calls, pairing_work; /* results that are out of order have to be searched for */
    uint64_t *seen_ids;         /* hashes */
};

static struct llm_part **end_of(struct llm_part **list) {
    while (*list)
        list = &(*list)->next;
    return list;
}

static void drop_blanks(struct llm_part **list) {
    while (*list) {
        drop_blanks(&(*list)->content);
        if ((*list)->type == LLM_TEXT && llm_is_blank((*list)->text))
            *list = (*list)->next;
        else
            list = &(*list)->next;
    }
}

/* Engines' chat templates take a system message only at the start. */
static bool goes_to_system(const struct arranging *a) {
    return !a->r->last_turn || !a->codec->has_system_turns || a->awaits_results ||
           kind_traits[a->r->shape->kind].is_engine;
}

static void place_turn(struct arranging *a, struct llm_turn *turn) {
    struct llm_request *r = a->r;
    if (turn->role == LLM_SYSTEM && goes_to_system(a)) {
        *a->system_end = turn->parts;
        a->system_end = end_of(a->system_end);
        return;
    }
    bool joins = r->last_turn && r->last_turn->role == turn->role &&
                 (turn->role == LLM_ASSISTANT || !a->codec->has_system_turns || a->awaits_results);
    if (joins) {
        *a->turn_end = turn->parts;
    } else {
        *(r->last_turn ? &r->last_turn->next : &r->turns) = turn;
        r->last_turn = turn;
        a->turn_end = &turn->parts;
        a->awaits_results = false;
    }
    for (; *a->turn_end; a->turn_end = &(*a->turn_end)->next)
        a->awaits_results |= (*a->turn_end)->type >= LLM_CALL;
}

/* Whether an assistant's turn has more than thinking, counting the turns that will join it. */
static bool leads_to_content(const struct llm_turn *turn) {
    for (; turn && turn->role == LLM_ASSISTANT; turn = turn->next)
        LLM_EACH(llm_part, part, turn->parts)
            if (part->type != LLM_THINKING)
                return true;
    return false;
}

static void join_turns(struct arranging *a) {
    struct llm_request *r = a->r;
    for (struct llm_turn *turn = r->turns; turn && !a->codec->has_system_turns; turn = turn->next)
        drop_blanks(&turn->parts);
    struct llm_turn *next = r->turns;
    r->turns = r->last_turn = NULL;
    bool is_hollow = false;
    for (struct llm_turn *turn; (turn = next);) {
        bool opens = !r->last_turn || r->last_turn->role != LLM_ASSISTANT;
        is_hollow = turn->role == LLM_ASSISTANT && opens &&
                    (is_hollow || (turn->parts && !leads_to_content(turn)));
        next = turn->next;
        turn->next = NULL;
        if (turn->parts && !is_hollow)
            place_turn(a, turn);
    }
}

/* A seal in a call's id has the thinking that came before the turn's text. */
static void open_with_thinking(struct llm_turn *turn) {
    struct llm_part **first = &turn->parts;
    while (*first && (*first)->type != LLM_THINKING)
        first = &(*first)->next;
    if (!*first || first == &turn->parts)
        return;
    struct llm_part *start = *first, *last = start;
    while (last->next && last->next->type == LLM_THINKING)
        last = last->next;
    *first = last->next;
    last->next = turn->parts;
    turn->parts = start;
}

/* Engines often give ids that are not plain words, or the same in every turn. */
static bool claim_id(struct arranging *a, struct span id) {
    if (id.len > a->codec->call_id_max || !span_is_word(id, "_-") || span_starts(id, OWN_ID_PREFIX))
        return false;
    if (!a->seen_ids)
        a->seen_ids = arena_array(a->r->arena, SEEN_IDS, sizeof *a->seen_ids);
    uint64_t hash = span_hash(id) | UINT64_C(1) << 63;
    for (size_t probe = 0; a->seen_ids && probe < PROBES_MAX; probe++) {
        uint64_t *slot = &a->seen_ids[(hash + probe) % SEEN_IDS];
        if (*slot == hash)
            return false;
        if (*slot == 0) {
            *slot = hash;
            return true;
        }
    }
    return false;
}

/* Moves each call's result to the front of the next turn. Returns the parts after those. */
static bool pair_calls(struct arranging *a, struct llm_turn *turn, struct llm_part **rest) {
    struct llm_part *none = NULL, **front = turn->next ? &turn->next->parts : &none;
    for (struct llm_part *call = turn->parts; call; call = call->next) {
        if (call->type != LLM_CALL)
            continue;
        struct llm_part **place = front;
        while (*place && !((*place)->type == LLM_RESULT && span_equal((*place)->id, call->id))) {
            place = &(*place)->next;
            a->pairing_work += 1 + call->id.len / KIB;
        }
        struct llm_part *result = *place;
        if (!result || a->pairing_work > PAIRING_WORK_MAX)
            return llm_refuse(a->r, call->member, result ? " in such number" : " without a result");
        *place = result->next;
        result->next = *front;
        *front = result;
        front = &result->next;
        if (!claim_id(a, call->id)) {
            buf_printf(&a->r->text, OWN_ID_PREFIX "%zu", a->calls);
            call->id = llm_keep_text(a->r);
        }
        a->calls++;
        result->id = call->id;
        result->name = call->name;
    }
    *rest = *front;
    return true;
}

static size_t keep_marks(struct llm_part *part, size_t *surplus) {
    size_t count = 0;
    for (; part; part = part->next) {
        if (part->cache_mark && *surplus) {
            part->cache_mark = NULL;
            --*surplus;
        }
        count += part->cache_mark != NULL;
    }
    return count;
}

/* Takes off the first `surplus` marks, and returns how many are left. */
static size_t limit_marks(struct llm_request *r, size_t surplus) {
    size_t count = 0;
    for (struct llm_tool *tool = r->tools; tool; tool = tool->next) {
        struct llm_part mark = {.cache_mark = tool->cache_mark};
        count += keep_marks(&mark, &surplus);
        tool->cache_mark = mark.cache_mark;
    }
    count += keep_marks(r->system, &surplus);
    for (struct llm_turn *turn = r->turns; turn; turn = turn->next)
        count += keep_marks(turn->parts, &surplus);
    return count;
}

static void place_marks(struct llm_request *r) {
    struct llm_part *last = r->last_turn->parts;
    while (last->next)
        last = last->next;
    if (jnode_is_set(r->last_mark) && !last->cache_mark)
        last->cache_mark = r->last_mark;
    size_t count = limit_marks(r, 0);
    size_t most = r->shape->without & EDIT_BIT(EDIT_HINTS) ? 0 : CACHE_MARKS_MAX;
    if (count > most)
        limit_marks(r, count - most);
}

bool llm_arrange_turns(struct llm_request *r) {
    enum api from = r->translation->from, to = r->translation->to;
    struct arranging a = {r, codecs[to], .system_end = &r->system};
    join_turns(&a);
    r->next_part = a.system_end;
    struct llm_part instructions = {LLM_TEXT, .text = llm_escape(r, r->shape->instructions)};
    if (!llm_is_blank(instructions.text) && !llm_add_part(r, instructions, NULL))
        return false;
    LLM_EACH(llm_part, part, r->system)
        if (part->type != LLM_TEXT)
            return llm_refuse(r, SPAN("system"), " that is not text");
    if (!r->turns)
        return llm_refuse(r, span_of(codecs[from]->turns), " without a user's message");
    struct llm_part *unpaired = r->turns->parts;
    for (struct llm_turn *turn = r->turns; turn; turn = turn->next) {
        LLM_EACH(llm_part, part, unpaired)
            if (part->type == LLM_RESULT)
                return llm_refuse(r, part->member, " that does not follow its call");
        if (to != API_GEMINI && to != API_CHAT) /* where a signature sits on the call */
            open_with_thinking(turn);
        if (!pair_calls(&a, turn, &unpaired))
            return false;
    }
    if (r->last_turn->role != LLM_ASSISTANT)
        r->options[LLM_PREFILL] = NULL;
    if (r->options[LLM_CACHE_MARKS])
        place_marks(r);
    return true;
}
