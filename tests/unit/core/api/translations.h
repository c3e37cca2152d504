/* translations.h: translates requests and replies as an attempt does. Text is as in answers.h. */
#pragma once
#include "answers.h"

#include "core/api/codec.h"
#include "core/api/translate/translate.h"

static const struct digest test_secret = {{1}};

static inline struct seal_key key_of(const char *tenant, const char *issuer) {
    return (struct seal_key){&test_secret, span_of(tenant), span_of(issuer)};
}

static inline struct translator *translator_between(enum api client, enum api upstream) {
    struct translator *t = translator_new(upstream, client, MIB);
    t->key = key_of("acme", upstream == API_MESSAGES ? ISSUER_ANTHROPIC : "other");
    t->request_id = SPAN("1");
    t->model = SPAN("m");
    t->unix_s = 7;
    t->wants_usage = true;
    return t;
}

/* Takes the translator. `reply` is a stream if it does not start with a brace. */
static inline const char *translated_reply(struct translator *t, enum api upstream,
                                           const char *text) {
    struct buf out = buf_with_limit(MIB);
    struct jdoc doc = {.max_depth = 128, .skip_array_numbers = true};
    struct reply reply;
    struct event event;
    reply_init(&reply, upstream, 1, 0, &test_memory);
    t->reply = &reply;
    if (*text == '{')
        translate_whole(t, reply_read_whole(&reply, span_of(requote(text)), &doc).json, &out);
    for (struct span rest = span_of(text); *text != '{' && next_event(&rest, &event);) {
        const struct jnode *json = reply_read_event(&reply, &event.sse, &doc).json;
        if (json)
            translate_event(t, json, &out);
        if (reply.has_ended)
            translate_end(t, false, &out);
    }
    translator_free(t);
    reply_free(&reply);
    jdoc_free(&doc);
    return keep(&out);
}
