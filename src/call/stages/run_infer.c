#include "call/stages/run_infer.h"

#include <ctype.h>
#include <inttypes.h>

/* What a key is made of, besides its tenant and user. An id alone is enough only if it is random.
 */
enum key_kind {
    KEY_TURN,     /* a call's id, name and arguments, and its place in the conversation */
    KEY_QUESTION, /* the same, but only the newest user message: apps trim their histories */
    KEY_STORED,   /* a call's id, and the response or conversation that the provider holds it in */
    KEY_ITEM,     /* an item's id, and the newest user message */
    KEY_ID,
};

struct key_list {
    const struct call *call;
    size_t count;
    char bytes[RUN_KEYS_MAX * RUN_KEY_BYTES];
};

struct key_call {
    struct span id, name;
    uint64_t arguments;
};

/* A key that is kept to some workflows continues only its own runs. */
static void add_key(struct key_list *list, enum key_kind kind, struct span id, struct span with,
                    const uint64_t numbers[3]) {
    const struct call *call = list->call;
    const uint64_t all[] = {kind, numbers[0], numbers[1], numbers[2]};
    const struct span fields[] = {
        call->caller.tenant,
        call->caller.user,
        span_of(call->caller.key && call->caller.key->workflow_count ? call->caller.key->id : NULL),
        span_head(id, KIB),
        span_head(with, KIB),
        {(const char *)all, sizeof all}};
    struct digest digest;
    if (list->count < RUN_KEYS_MAX &&
        digest_keyed(commons_secret(call->state->commons), fields, COUNT(fields), &digest))
        memcpy(list->bytes + RUN_KEY_BYTES * list->count++, digest.bytes, RUN_KEY_BYTES);
}

#define NUMBERS(...) ((const uint64_t[3]){__VA_ARGS__})

/* Unlike "call_0", "call_00000012", "functions.search:0" or the tool's name. */
static bool is_random(struct span id, struct span name) {
    bool seen[128] = {0};
    size_t length = 0, distinct = 0;
    for (; length < id.len; length++) {
        unsigned char c = (unsigned char)id.at[id.len - 1 - length];
        if (c >= COUNT(seen) || !isalnum(c))
            break;
        distinct += !seen[c];
        seen[c] = true;
    }
    return length >= 8 && distinct >= 5 &&
           !memmem(name.at ? name.at : "", name.len, id.at + id.len - length, length);
}

static void add_call_keys(struct key_list *list, const struct run_inference *in,
                          const struct key_call *tool, int64_t results_before) {
    add_key(list, KEY_TURN, tool->id, tool->name,
            NUMBERS(tool->arguments, in->history, (uint64_t)results_before));
    if (!is_random(tool->id, tool->name))
        add_key(list, KEY_QUESTION, tool->id, tool->name, NUMBERS(tool->arguments, in->question));
}

static struct span keep(const struct call *call, const struct key_list *list) {
    return arena_copy(call->arena, (struct span){list->bytes, list->count * RUN_KEY_BYTES});
}

static struct span text_of(const struct call *call, const struct jnode *string) {
    struct span inner = jnode_inner(string);
    return inner.at && string->escaped ? call_keep_text(call, inner, KIB) : inner;
}

static void list_request_keys(struct key_list *list, const struct run_inference *in,
                              const struct tool_turn *turn, struct span stored_in) {
    const struct call *call = in->call;
    struct key_call tools[TOOL_EXCHANGES_MAX];
    for (size_t i = 0; i < turn->exchange_count; i++) {
        const struct tool_exchange *exchange = &turn->exchanges[i];
        tools[i] = (struct key_call){text_of(call, exchange->id), text_of(call, exchange->name),
                                     tool_hash_arguments(exchange->arguments)};
        if (stored_in.len)
            add_key(list, KEY_STORED, tools[i].id, stored_in, NUMBERS(0));
        if (exchange->name)
            add_call_keys(list, in, &tools[i], turn->results_before);
    }
    for (size_t i = 0; turn->exchange_count && i < turn->reference_count; i++)
        add_key(list, KEY_ITEM, text_of(call, turn->references[i]), SPAN_NONE,
                NUMBERS(in->question));
    for (size_t i = 0; i < turn->exchange_count; i++)
        if (is_random(tools[i].id, tools[i].name))
            add_key(list, KEY_ID, tools[i].id, SPAN_NONE, NUMBERS(0));
    if (turn->exchange_count && tools[0].id.len) /* a client makes up the id that a call lacks */
        add_key(list, KEY_QUESTION, SPAN_NONE, tools[0].name,
                NUMBERS(tools[0].arguments, in->question));
    if (!turn->exchange_count && stored_in.len)
        add_key(list, KEY_ID, stored_in, SPAN_NONE, NUMBERS(0));
}

void run_infer_start(struct run_inference *in, const struct call *call) {
    const struct jnode *json = call_request_json(call);
    const struct jnode *conversation = jnode_get(json, "conversation");
    struct tool_turn turn;
    tool_use_read(json, &turn);
    if (jnode_has_type(conversation, J_OBJECT))
        conversation = jnode_get(conversation, "id");
    *in =
        (struct run_inference){.call = call,
                               .conversation = call_keep_text(call, jnode_inner(conversation), KIB),
                               .question = turn.question,
                               .history = turn.history,
                               .results = turn.results,
                               .request.wake = call->task};
    if (turn.user_spoke_last)
        return;
    struct key_list list = {.call = call};
    struct span previous = text_of(call, jnode_get(json, "previous_response_id"));
    list_request_keys(&list, in, &turn, previous.len ? previous : in->conversation);
    in->keys = keep(call, &list);
    run_turns_ask(&call->worker->runs, &in->request, in->keys);
}

struct span run_infer_decide(struct run_inference *in) {
    const struct call *call = in->call;
    int64_t run =
        run_turns_resolve(&call->worker->runs, call->caller.tenant, &in->request, &in->keys);
    in->first_call = run > RUN_AMBIGUOUS ? run : call->id;
    char id[sizeof "run_" + 16];
    snprintf(id, sizeof id, "run_%016" PRIx64, (uint64_t)in->first_call);
    return arena_copy(call->arena, span_of(id));
}

/* A request has only some of the keys of the answer that it follows. The log has them all. */
static struct span all_keys(struct run_inference *in, struct run *run) {
    struct span keys = in->keys;
    run_lock(run);
    for (size_t i = run->log.count; keys.at == in->keys.at && i-- > 0;) {
        struct span issued = run->log.entries[i].part.keys;
        if (issued.len && memmem(issued.at, issued.len, in->keys.at, RUN_KEY_BYTES))
            keys = arena_copy(in->call->arena, issued);
    }
    run_unlock(run);
    return keys;
}

void run_infer_answered(struct run_inference *in, struct run *run) {
    if (!in->keys.len)
        return;
    run_turns_settle(&in->call->worker->runs, in->call->caller.tenant, all_keys(in, run));
    in->keys = SPAN_NONE;
}

static void list_answer_keys(struct key_list *list, const struct run_inference *in,
                             struct tool_answer *answer) {
    struct key_call tool = {buf_span(&answer->id), buf_span(&answer->name),
                            tool_answer_hash_arguments(answer)};
    add_call_keys(list, in, &tool, in->results);
    if (is_random(tool.id, tool.name))
        add_key(list, KEY_ID, tool.id, SPAN_NONE, NUMBERS(0));
    if (answer->response_id.len)
        add_key(list, KEY_STORED, tool.id, buf_span(&answer->response_id), NUMBERS(0));
    if (in->conversation.len)
        add_key(list, KEY_STORED, tool.id, in->conversation, NUMBERS(0));
    if (answer->item_id.len)
        add_key(list, KEY_ITEM, buf_span(&answer->item_id), SPAN_NONE, NUMBERS(in->question));
}

void run_infer_issue(struct run_inference *in, struct tool_answer *answer, int64_t idle_ms) {
    const struct call *call = in->call;
    struct key_list list = {.call = call};
    /* A cached answer has the id that its first caller got. */
    bool is_own = call_answering_attempt(call);
    if (answer->has_call)
        list_answer_keys(&list, in, answer);
    else if (is_own && is_random(buf_span(&answer->response_id), SPAN_NONE))
        add_key(&list, KEY_ID, buf_span(&answer->response_id), SPAN_NONE, NUMBERS(0));
    if (!list.count)
        return;
    in->issued = keep(call, &list);
    run_turns_issue(&call->worker->runs, call->caller.tenant, in->issued, in->first_call,
                    answer->has_call, idle_ms);
}

void run_infer_end(struct run_inference *in) {
    valkey_request_end(&in->request);
}
