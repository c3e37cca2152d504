#include "dialect/prompt_size.h"

#include "tokens/estimate.h"

enum { MESSAGE_OVERHEAD = 300 };

int64_t size_of_string(const struct jnode *string) {
    struct span inner = jnode_inner(string);
    if (!inner.at || !string->wide)
        return estimate_ascii(inner.len);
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

int64_t size_of_json(const struct jnode *value) {
    int64_t size = 0;
    for (size_t i = 0; jnode_is_set(value) && i < value->size; i++)
        size += estimate_ascii(2) + size_of_string(value + i); /* and some punctuation */
    return size;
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
    SIGNATURE,
    THOUGHT_SIGNATURE,
    ENCRYPTED_CONTENT,
    TYPE,
    DATA,
    RESULT,
    INPUT,
    KEY_COUNT
};
static const char *const key_names[KEY_COUNT] = {"image_url",
                                                 "input_audio",
                                                 "audio_url",
                                                 "video_url",
                                                 "file_data",
                                                 "cache_control",
                                                 "file_id",
                                                 "signature",
                                                 "thought_signature",
                                                 "encrypted_content",
                                                 "type",
                                                 "data",
                                                 "result",
                                                 "input"};

static int64_t size_of_part(const struct jnode *value, struct references *pins);

static int64_t size_of_member(const struct jnode *object, const struct jnode *key,
                              struct references *pins) {
    const struct jnode *value = jnode_value(key);
    int index = jnode_index(key, key_names, KEY_COUNT);
    switch (index) {
    case NONE:
        return size_of_part(value, pins);
    case TYPE:
        if (jnode_is(value, "redacted_thinking"))
            references_add(pins, jnode_get(object, "data"));
        return 0;
    case DATA: /* base64, unless it is a plain-text document */
        return jnode_is(jnode_get(object, "type"), "text") ? size_of_part(value, pins) : 0;
    case RESULT:
        return jnode_is(jnode_get(object, "type"), "image_generation_call")
                   ? 0
                   : size_of_part(value, pins);
    case INPUT: /* a tool's arguments, whose keys mean nothing to pacer */
        return size_of_json(value);
    default:
        if (index >= FILE_ID)
            references_add(pins, value);
        return 0;
    }
}

static int64_t size_of_part(const struct jnode *value, struct references *pins) {
    int64_t size = size_of_string(value);
    JNODE_EACH(element, value)
        size += size_of_part(element, pins);
    JNODE_EACH_KEY(key, value)
        size += size_of_member(value, key, pins);
    return size;
}

int64_t size_of_conversation(const struct jnode *value, struct references *pins) {
    return size_of_part(value, pins) + MESSAGE_OVERHEAD * (int64_t)jnode_length(value);
}

static int64_t tokens_of_prompt(const struct jnode *prompt) {
    if (!jnode_has_type(prompt, J_ARRAY))
        return estimate_tokens(size_of_part(prompt, &(struct references){0}));
    int64_t ids = prompt->len > 2;
    for (size_t i = 0; i < prompt->len; i++)
        ids += prompt->at[i] == ',';
    return ids;
}

int64_t size_prompts(const struct jnode *value, struct request_facts *facts) {
    const struct jnode *first = jnode_first(value);
    if (!first || first->type == J_NUMBER) {
        facts->input_tokens = facts->longest_input_tokens = tokens_of_prompt(value);
        return 1;
    }
    JNODE_EACH(prompt, value) {
        int64_t tokens = tokens_of_prompt(prompt);
        facts->input_tokens += tokens;
        facts->longest_input_tokens = MAX(facts->longest_input_tokens, tokens);
    }
    return (int64_t)jnode_length(value);
}
