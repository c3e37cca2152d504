#include "core/api/answer/canned.h"

#include "core/api/codec.h"
#include "lib/json/write.h"

struct blanks {
    struct span id, model, text;
    int64_t unix_s;
};

static void fill(const char *pattern, const struct blanks *blanks, struct buf *out) {
    for (const char *at = pattern; at && *at; at++) {
        if (*at != '$')
            buf_add_char(out, *at == '\'' ? '"' : *at);
        else if (*++at == 'c')
            buf_add_int(out, blanks->unix_s);
        else
            jwrite_inner(out, *at == 'i' ? blanks->id : *at == 'm' ? blanks->model : blanks->text);
    }
}

void canned_write(enum api api, bool stream, bool wants_usage, struct span model, struct span id,
                  int64_t unix_s, struct span text, struct buf *out) {
    const struct canned *canned = codecs[api]->canned;
    struct blanks blanks = {id, model, text, unix_s};
    fill(stream ? canned->stream : canned->whole, &blanks, out);
    if (stream && wants_usage)
        fill(canned->usage, &blanks, out);
    if (stream)
        fill(canned->end, &blanks, out);
}
