/* Finds the text in a whole reply, and in a request. */
#include "core/api/accept.h"
#include "core/api/codec.h"
#include "lib/base/text.h"

static const struct jnode *text_of_part(const struct jnode *part) {
    static const char *const types[] = {"text", "output_text", "input_text"};
    bool is_text = jnode_index(jnode_get(part, "type"), types, COUNT(types)) != NONE;
    return is_text ? jnode_get(part, "text") : NULL;
}

void content_add_text(const struct jnode *content, struct buf *out) {
    jnode_add_text(out, content);
    JNODE_EACH(part, content)
        jnode_add_text(out, text_of_part(part));
}

void answer_add_text(enum api api, const struct jnode *whole_reply, struct buf *out) {
    CODEC_EACH_CHOICE(choice, codecs[api], codecs[api]->generates ? whole_reply : NULL) {
        codecs[api]->add_text(choice, out);
        return;
    }
}

static bool has_text(const struct jnode *content) {
    JNODE_EACH(part, content)
        if (jnode_inner(text_of_part(part)).len)
            return true;
    return jnode_inner(content).len > 0;
}

/* A string, or a list of parts. */
static const struct jnode *newest_user_content(enum api api, const struct jnode *body) {
    const struct jnode *all = jnode_get(body, codecs[api]->turns);
    const struct jnode *newest = jnode_has_type(all, J_STRING) ? all : NULL;
    JNODE_EACH(one, all) {
        const struct jnode *content = one->type == J_STRING ? one : jnode_get(one, "content");
        if ((content == one || jnode_is(jnode_get(one, "role"), "user")) && has_text(content))
            newest = content;
    }
    return newest;
}

/* Reads no more of a long string than fits. False if some of it did not. */
static bool add_up_to(struct span escaped, size_t end, struct buf *out) {
    while (escaped.len && !out->failed) {
        uint32_t c = jnode_take_character(&escaped);
        size_t len = 1 + (size_t)(c >= 0x80) + (c >= 0x800) + (c >= 0x10000);
        if (len > end - out->len)
            return false;
        text_add_code_point(out, c);
    }
    return true;
}

void request_add_newest_user_text(enum api api, const struct jnode *body, size_t limit,
                                  struct buf *out) {
    const struct jnode *content = newest_user_content(api, body);
    size_t start = out->len, end = start + MIN(limit, SIZE_MAX - start);
    add_up_to(jnode_inner(content), end, out);
    JNODE_EACH(part, content) {
        struct span text = jnode_inner(text_of_part(part));
        if (text.len && out->len > start && !add_up_to(SPAN("\n"), end, out))
            return;
        if (!add_up_to(text, end, out))
            return;
    }
}
