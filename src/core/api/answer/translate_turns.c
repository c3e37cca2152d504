#include "core/api/answer/translate_turns.h"

#include <ctype.h>

#include "core/api/answer/writing.h"
#include "lib/base/text.h"
#include "lib/json/write.h"

enum { CALLS_MAX = 128, SEEN_IDS = 1024, PROBES_MAX = 8, ARGUMENTS_DEPTH = 128 };
#define OWN_ID_PREFIX "pacer_call_"

enum role { ROLE_NONE = NONE, ROLE_SYSTEM, ROLE_DEVELOPER, ROLE_USER, ROLE_ASSISTANT, ROLE_TOOL };
static const char *const role_names[] = {"system", "developer", "user", "assistant", "tool"};

struct call {
    struct span id;
    size_t number; /* in the whole conversation */
    bool is_renamed, is_answered;
};

struct turns {
    struct buf *out;
    struct error *error;
    enum role open;               /* user or assistant, once a turn has begun */
    struct call calls[CALLS_MAX]; /* of the newest assistant turn */
    size_t call_count, unanswered, calls_ever;
    uint64_t seen_ids[SEEN_IDS]; /* hashes */
    struct buf text;
    struct jdoc doc;
};

bool has_only(const struct jnode *object, const char *const *known, const char *place,
              struct error *error) {
    size_t count = 0;
    while (known[count])
        count++;
    JNODE_EACH_KEY(key, object) {
        struct span name = text_clip(jnode_inner(key), 64);
        if (jnode_index(key, known, count) == NONE && !is_empty(jnode_value(key)))
            return FAIL(error, "the Messages API has no place for \"%.*s\" in %s", SPAN_ARG(name),
                        place);
    }
    return true;
}

bool is_blank(const struct jnode *string) {
    for (struct span rest = jnode_inner(string); rest.len;) {
        uint32_t c = jnode_take_character(&rest);
        if (c != ' ' && (c < '\t' || c > '\r'))
            return false;
    }
    return true;
}

static enum role role_of(const struct jnode *message) {
    return jnode_index(jnode_get(message, "role"), role_names, COUNT(role_names));
}

/* Messages of one side that follow each other become one turn. */
static void enter_turn(struct turns *t, enum role role) {
    if (t->open == role)
        return;
    buf_printf(t->out, "%s{\"role\":\"%s\",\"content\":[", t->open == ROLE_NONE ? "" : "]},",
               role_names[role]);
    t->open = role;
}

/* `turn` is ROLE_NONE for a list of blocks that is open already. */
static void open_block(struct turns *t, enum role turn, const char *type) {
    if (turn != ROLE_NONE)
        enter_turn(t, turn);
    add_comma(t->out);
    buf_printf(t->out, "{\"type\":\"%s\"", type);
}

static void close_block(struct turns *t, const struct jnode *part) {
    add_member(t->out, "cache_control", jnode_get(part, "cache_control"));
    buf_add_char(t->out, '}');
}

static bool add_text(struct turns *t, enum role turn, const struct jnode *text,
                     const struct jnode *part) {
    if (jnode_is_set(text) && text->type != J_STRING)
        return FAIL(t->error, "a message's text is not a string");
    if (is_blank(text))
        return true;
    open_block(t, turn, "text");
    add_member(t->out, "text", text);
    close_block(t, part);
    return true;
}

static bool add_inline_image(struct turns *t, struct span url) {
    static const char *const types[] = {"image/jpeg", "image/png", "image/gif", "image/webp"};
    struct span data = span_after(url, strlen("data:")), head = span_cut(&data, ',');
    bool is_base64 = span_ends(head, ";base64");
    struct span name = span_cut(&head, ';');
    int type = span_is(name, "image/jpg") ? 0 : span_index(name, types, COUNT(types));
    if (!is_base64 || type == NONE)
        return FAIL(t->error, "the Messages API takes inline images only as JPEG, PNG, GIF or "
                              "WebP in base64");
    buf_printf(t->out,
               ",\"source\":{\"type\":\"base64\",\"media_type\":\"%s\",\"data\":", types[type]);
    jwrite_string(t->out, data);
    buf_add_char(t->out, '}');
    return true;
}

static struct span unescape(struct turns *t, const struct jnode *string) {
    if (!string || !string->escaped)
        return jnode_inner(string);
    buf_clear(&t->text);
    jnode_add_text(&t->text, string);
    t->out->failed |= t->text.failed;
    return buf_span(&t->text);
}

static bool add_image(struct turns *t, enum role turn, const struct jnode *part) {
    const struct jnode *image = jnode_get(part, "image_url");
    const struct jnode *link = jnode_has_type(image, J_STRING) ? image : jnode_get(image, "url");
    if (!has_only(image, NAMES("url", "detail"), "an image", t->error))
        return false;
    struct span url = unescape(t, link);
    open_block(t, turn, "image");
    if (span_starts_nocase(url, "https://") || span_starts_nocase(url, "http://")) {
        buf_add_text(t->out, ",\"source\":{\"type\":\"url\"");
        add_member(t->out, "url", link);
        buf_add_char(t->out, '}');
    } else if (!span_starts_nocase(url, "data:")) {
        return FAIL(t->error, "an image's URL is not http, https or data");
    } else if (!add_inline_image(t, url)) {
        return false;
    }
    close_block(t, part);
    return true;
}

static bool add_part(struct turns *t, enum role turn, const struct jnode *part, bool takes_images) {
    const struct jnode *type = jnode_get(part, "type");
    const char *name = jnode_is(type, "text")                        ? "text"
                       : jnode_is(type, "refusal")                   ? "refusal"
                       : jnode_is(type, "image_url") && takes_images ? "image_url"
                                                                     : NULL;
    if (!name)
        return FAIL(t->error, "a content part is neither text nor an image from a user or tool");
    if (!has_only(part, NAMES("type", name, "cache_control", "prompt_cache_breakpoint"),
                  "a content part", t->error))
        return false;
    return jnode_is(type, "image_url") ? add_image(t, turn, part)
                                       : add_text(t, turn, jnode_get(part, name), part);
}

/* Not a list, or one of numbers, which the scan may have skipped. */
static bool hides_elements(const struct jnode *list) {
    return !jnode_first(list) && !is_empty(list);
}

static bool add_content(struct turns *t, enum role turn, const struct jnode *message,
                        bool takes_images) {
    const struct jnode *content = jnode_get(message, "content");
    if (!jnode_has_type(content, J_ARRAY) || hides_elements(content))
        return add_text(t, turn, content, NULL);
    JNODE_EACH(part, content)
        if (!add_part(t, turn, part, takes_images))
            return false;
    return true;
}

/* Messages wants ids that are plain words, and unique in the conversation. Engines' often are not.
 */
static bool claim_id(struct turns *t, struct span id) {
    if (id.len == 0 || span_starts(id, OWN_ID_PREFIX))
        return false;
    for (size_t i = 0; i < id.len; i++)
        if (!isalnum((unsigned char)id.at[i]) && id.at[i] != '_' && id.at[i] != '-')
            return false;
    uint64_t hash = span_hash(id) | UINT64_C(1) << 63;
    for (size_t probe = 0; probe < PROBES_MAX; probe++) {
        uint64_t *slot = &t->seen_ids[(hash + probe) % SEEN_IDS];
        if (*slot == hash)
            return false;
        if (*slot == 0) {
            *slot = hash;
            return true;
        }
    }
    return false;
}

static void add_id(struct turns *t, const char *name, const struct call *call) {
    add_key(t->out, name);
    if (call->is_renamed)
        buf_printf(t->out, "\"" OWN_ID_PREFIX "%zu\"", call->number);
    else
        jwrite_string(t->out, call->id);
}

static bool add_arguments(struct turns *t, const struct jnode *arguments) {
    struct span json = jnode_has_type(arguments, J_STRING) ? span_trim(unescape(t, arguments))
                                                           : jnode_raw(arguments);
    if (json.len == 0 || !jnode_is_set(arguments))
        json = SPAN("{}");
    if (!jnode_has_type(jdoc_scan(&t->doc, json), J_OBJECT))
        return FAIL(t->error, "the arguments of an earlier tool call are not a JSON object");
    add_key(t->out, "input");
    buf_add(t->out, json);
    return true;
}

static bool add_call(struct turns *t, const struct jnode *json) {
    const struct jnode *function = jnode_get(json, "function"), *name = jnode_get(function, "name");
    if (!jnode_inner(name).len)
        return FAIL(t->error, "an earlier tool call is not a function with a name");
    if (t->call_count == CALLS_MAX)
        return FAIL(t->error, "a message has more than %d tool calls", CALLS_MAX);
    struct span id = jnode_inner(jnode_get(json, "id"));
    struct call *call = &t->calls[t->call_count++];
    *call = (struct call){.id = id, .number = t->calls_ever++, .is_renamed = !claim_id(t, id)};
    t->unanswered++;
    open_block(t, ROLE_ASSISTANT, "tool_use");
    add_id(t, "id", call);
    add_member(t->out, "name", name);
    if (!add_arguments(t, jnode_get(function, "arguments")))
        return false;
    close_block(t, NULL);
    return true;
}

static bool add_assistant(struct turns *t, const struct jnode *message) {
    /* Apps send back the message that their SDK built, with reasoning and notes that no provider
     * reads from another. */
    if (!has_only(message,
                  NAMES("role", "content", "refusal", "tool_calls", "reasoning",
                        "reasoning_content", "annotations", "parsed"),
                  "an assistant's message", t->error) ||
        !add_content(t, ROLE_ASSISTANT, message, false) ||
        !add_text(t, ROLE_ASSISTANT, jnode_get(message, "refusal"), NULL))
        return false;
    const struct jnode *calls = jnode_get(message, "tool_calls");
    if (hides_elements(calls))
        return FAIL(t->error, "\"tool_calls\" is not a list of calls");
    t->call_count = 0;
    JNODE_EACH(call, calls)
        if (!add_call(t, call))
            return false;
    return true;
}

static bool add_result(struct turns *t, const struct jnode *message) {
    struct span id = jnode_inner(jnode_get(message, "tool_call_id"));
    struct call *call = t->calls, *end = t->calls + t->call_count;
    while (call < end && (call->is_answered || !span_equal(call->id, id)))
        call++;
    if (call == end)
        return FAIL(t->error, "a tool's result does not follow its call");
    call->is_answered = true;
    t->unanswered--;
    open_block(t, ROLE_USER, "tool_result");
    add_id(t, "tool_use_id", call);
    buf_add_text(t->out, ",\"content\":[");
    if (!has_only(message, NAMES("role", "content", "tool_call_id", "name"), "a tool's result",
                  t->error) ||
        !add_content(t, ROLE_NONE, message, true))
        return false;
    buf_add_text(t->out, "]}");
    return true;
}

static bool add_user(struct turns *t, const struct jnode *message) {
    if (!has_only(message, NAMES("role", "content"), "a user's message", t->error) ||
        !add_content(t, ROLE_USER, message, true))
        return false;
    return t->open == ROLE_USER || FAIL(t->error, "a user's message is empty");
}

static bool add_message(struct turns *t, const struct jnode *message) {
    enum role role = role_of(message);
    if (role == ROLE_NONE)
        return FAIL(t->error, "a message has a role that the Messages API lacks");
    if (role == ROLE_SYSTEM || role == ROLE_DEVELOPER)
        return true;
    if (role == ROLE_TOOL)
        return add_result(t, message);
    if (t->unanswered)
        return FAIL(t->error, "a tool call has no result");
    return role == ROLE_USER ? add_user(t, message) : add_assistant(t, message);
}

static bool add_messages(struct turns *t, const struct jnode *messages) {
    add_key(t->out, "messages");
    buf_add_char(t->out, '[');
    JNODE_EACH(message, messages)
        if (!add_message(t, message))
            return false;
    if (t->unanswered)
        return FAIL(t->error, "a tool call has no result");
    /* Chat would answer an assistant's last message anew, where Messages goes on with it. */
    if (t->open != ROLE_USER)
        return FAIL(t->error, "the conversation does not end with a user's or a tool's message");
    buf_add_text(t->out, "]}]");
    return true;
}

static bool add_system(struct turns *t, const struct jnode *messages, struct span instructions) {
    size_t start = t->out->len;
    add_key(t->out, "system");
    buf_add_char(t->out, '[');
    JNODE_EACH(message, messages) {
        enum role role = role_of(message);
        if ((role == ROLE_SYSTEM || role == ROLE_DEVELOPER) &&
            (!has_only(message, NAMES("role", "content"), "a system message", t->error) ||
             !add_content(t, ROLE_NONE, message, false)))
            return false;
    }
    if (span_trim(instructions).len) {
        open_block(t, ROLE_NONE, "text");
        add_key(t->out, "text");
        jwrite_string(t->out, instructions);
        close_block(t, NULL);
    }
    if (span_ends(buf_span(t->out), "["))
        t->out->len = start;
    else
        buf_add_char(t->out, ']');
    return true;
}

bool translate_turns(const struct jnode *messages, struct span instructions, struct buf *out,
                     struct error *error) {
    struct turns t = {.out = out,
                      .error = error,
                      .open = ROLE_NONE,
                      .text = buf_with_limit(out->limit),
                      .doc = {.max_depth = ARGUMENTS_DEPTH, .skip_array_numbers = true}};
    bool done = add_system(&t, messages, instructions) && add_messages(&t, messages);
    buf_free(&t.text);
    jdoc_free(&t.doc);
    return done;
}
