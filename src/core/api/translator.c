#include "core/api/translator.h"

#include "core/api/codec.h"

struct translator translator_of(enum api from, enum api to, int64_t unix_s) {
    return (struct translator){.from = codecs[from],
                               .to = codecs[to],
                               .unix_s = unix_s,
                               .finish = FINISH_STOP,
                               .usage.reasoning = NONE};
}

static void keep(char *kept, size_t size, struct span text) {
    if (text.len && text.len < size)
        snprintf(kept, size, "%.*s", SPAN_ARG(text));
}

void translator_put(struct translator *t, struct llm_event event) {
    if (event.type == LLM_START) {
        keep(t->id, sizeof t->id, jnode_inner(event.id));
        keep(t->model, sizeof t->model, jnode_inner(event.name));
    }
    if (event.type == LLM_USAGE) {
        t->usage = *event.usage;
    } else if (event.type == LLM_FINISH) {
        t->finish = event.finish;
        *t->finish_word = '\0';
        keep(t->finish_word, sizeof t->finish_word, event.text);
    } else if (t->events) {
        buf_add(t->events, (struct span){(const char *)&event, sizeof event});
    } else {
        t->to->write_event(t, &event);
    }
}

void translate_event(struct translator *t, const struct jnode *event, struct buf *out) {
    t->out = out;
    t->from->read_event(event, t);
}

void translate_whole(struct translator t, const struct jnode *whole, struct buf *out) {
    struct buf events = buf_with_limit(out->limit);
    t.out = out;
    t.events = &events;
    t.from->read_body(whole, &t);
    t.to->write_body(&t, (const void *)events.data, events.len / sizeof(struct llm_event));
    out->failed |= events.failed;
    buf_free(&events);
}
