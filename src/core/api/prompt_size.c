#include "core/api/prompt_size.h"
#include "core/api/translate/seal.h"

enum { MESSAGE_OVERHEAD = 300 };

int64_t size_of_string(const struct jnode *string) {
    struct span inner = jnode_inner(string);
    if (!inner.at || !string->wide)
        return estimate_ascii(inner.len);
    if (!string->coded)
        return estimate_text(inner);
    int64_t size = 0;
    while (inner.len) {
        const char *escape = *inner.at == '\\' ? inner.at : memchr(inner.at, '\\', inner.len);
        struct span plain = escape ? span_between(inner.at, escape) : inner;
        size += estimate_text(plain);
        inner = span_after(inner, plain.len);
        if (escape)
            size += estimate_character(jnode_take_character(&inner));
    }
    return size;
}

int64_t size_of_text(const struct counter *counter, const struct jnode *string) {
    if (!counter_is_exact(counter) || !jnode_has_type(string, J_STRING))
        return counter_scale(counter, size_of_string(string));
    if (!string->escaped)
        return counter_text(counter, jnode_inner(string));
    struct buf text = buf_with_limit(string->len);
    jnode_add_text(&text, string);
    int64_t size = text.failed ? counter_scale(counter, size_of_string(string))
                               : counter_text(counter, buf_span(&text));
    buf_free(&text);
    return size;
}

/* For what stands around the text, which no tokenizer gets to see. */
static int64_t size_of_framing(const struct counter *counter, int64_t estimate) {
    return counter_is_exact(counter) ? estimate : counter_scale(counter, estimate);
}

int64_t size_of_json(const struct counter *counter, const struct jnode *value) {
    int64_t size = 0, punctuation = size_of_framing(counter, estimate_ascii(2));
    for (size_t i = 0; jnode_is_set(value) && i < value->size; i++)
        size += punctuation + size_of_text(counter, value + i);
    return size;
}

void note_cache_mark(const struct jnode *mark, struct request_facts *facts) {
    facts->extras.marks_cache |= jnode_is_set(mark);
    facts->extras.marks_cache_for_long |= jnode_is(jnode_get(mark, "ttl"), "1h");
}

/* In the order: not text at all, then state at a provider, then special cases. */
enum key {
    IMAGE_URL,
    INPUT_AUDIO,
    AUDIO_URL,
    VIDEO_URL,
    FILE_DATA,
    CACHE_CONTROL,
    FILE_ID,
    FILE_IDS,
    SIGNATURE,
    THOUGHT_SIGNATURE,
    ENCRYPTED_CONTENT,
    TYPE,
    DATA,
    RESULT,
    INPUT,
    AUDIO,
    ID,
    TOOL_CALL_ID,
    KEY_COUNT
};
static const char *const key_names[KEY_COUNT] = {"image_url",
                                                 "input_audio",
                                                 "audio_url",
                                                 "video_url",
                                                 "file_data",
                                                 "cache_control",
                                                 "file_id",
                                                 "file_ids",
                                                 "signature",
                                                 "thought_signature",
                                                 "encrypted_content",
                                                 "type",
                                                 "data",
                                                 "result",
                                                 "input",
                                                 "audio",
                                                 "id",
                                                 "tool_call_id"};

static int64_t size_of_part(const struct counter *counter, const struct jnode *value,
                            struct request_facts *facts);

/* `type` is that of the member's object. */
static int64_t size_of_member(const struct counter *counter, const struct jnode *type,
                              const struct jnode *key, struct request_facts *facts) {
    const struct jnode *value = jnode_value(key);
    bool is_usual = jnode_is(key, "content") || jnode_is(key, "role"); /* spares the search */
    int index = is_usual ? NONE : jnode_index(key, key_names, KEY_COUNT);
    bool may_be_sealed = (index >= SIGNATURE && index <= ENCRYPTED_CONTENT) || index >= ID ||
                         (index == DATA && !jnode_is(type, "text"));
    if (may_be_sealed && seal_find(jnode_inner(value)).at) {
        facts->has_own_history = true;
        return 0;
    }
    switch (index) {
    case ID:
    case TOOL_CALL_ID:
    case NONE:
        return size_of_part(counter, value, facts);
    case TYPE:
        facts->has_media |= jnode_is(value, "image") || jnode_is(value, "document") ||
                            jnode_is(value, "input_file");
        return 0;
    case DATA: /* base64, unless it is a plain-text document */
        if (jnode_is(type, "redacted_thinking"))
            references_add_signature(&facts->pins, value);
        return jnode_is(type, "text") ? size_of_part(counter, value, facts) : 0;
    case RESULT:
        if (!jnode_is(type, "image_generation_call"))
            return size_of_part(counter, value, facts);
        facts->has_media = true;
        return 0;
    case CACHE_CONTROL:
        note_cache_mark(value, facts);
        return 0;
    case INPUT: /* a tool's arguments, whose keys mean nothing to pacer */
        return size_of_json(counter, value);
    case AUDIO: /* an earlier spoken answer */
        JNODE_EACH_KEY(inner, value)
            if (jnode_is(inner, "id"))
                references_add(&facts->pins, jnode_value(inner));
        return size_of_part(counter, value, facts);
    default:
        facts->has_media |= index <= FILE_DATA;
        if (index >= SIGNATURE)
            references_add_signature(&facts->pins, value);
        else if (index >= FILE_ID && is_reference(value)) /* no answer issues these */
            facts->pins.any = facts->pins.has_id = true;
        return 0;
    }
}

static int64_t size_of_part(const struct counter *counter, const struct jnode *value,
                            struct request_facts *facts) {
    int64_t size = size_of_text(counter, value);
    JNODE_EACH(element, value)
        size += size_of_part(counter, element, facts);
    const struct jnode *type = jnode_get(value, "type"); /* once, however often a key repeats */
    JNODE_EACH_KEY(key, value)
        size += size_of_member(counter, type, key, facts);
    return size;
}

int64_t size_of_message(const struct counter *counter, const struct jnode *message) {
    if (!message)
        return 0;
    return size_of_part(counter, message, &(struct request_facts){0}) +
           size_of_framing(counter, MESSAGE_OVERHEAD);
}

int64_t size_of_conversation(const struct counter *counter, const struct jnode *value,
                             struct request_facts *facts) {
    return size_of_part(counter, value, facts ? facts : &(struct request_facts){0}) +
           size_of_framing(counter, MESSAGE_OVERHEAD) * (int64_t)jnode_length(value);
}

static int64_t tokens_of_prompt(const struct counter *counter, const struct jnode *prompt,
                                struct request_facts *facts) {
    if (!jnode_has_type(prompt, J_ARRAY))
        return estimate_tokens(size_of_part(counter, prompt, &(struct request_facts){0}));
    facts->has_token_ids = true;
    int64_t ids = prompt->len > 2;
    for (size_t i = 0; i < prompt->len; i++)
        ids += prompt->at[i] == ',';
    return ids;
}

int64_t size_prompts(const struct counter *counter, const struct jnode *value,
                     struct request_facts *facts) {
    const struct jnode *first = jnode_first(value);
    if (!first || first->type == J_NUMBER) {
        facts->input_tokens = facts->longest_input_tokens = tokens_of_prompt(counter, value, facts);
        return 1;
    }
    JNODE_EACH(prompt, value) {
        int64_t tokens = tokens_of_prompt(counter, prompt, facts);
        facts->input_tokens += tokens;
        facts->longest_input_tokens = MAX(facts->longest_input_tokens, tokens);
    }
    return (int64_t)jnode_length(value);
}
