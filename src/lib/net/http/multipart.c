#include "lib/net/http/multipart.h"

/* Takes a parameter's value, and the semicolon after it, off the front of `*rest`. */
static void take_value(struct span *rest, struct buf *out) {
    if (!span_starts(*rest, "\"")) {
        buf_add(out, span_trim(span_cut(rest, ';')));
        return;
    }
    for (*rest = span_after(*rest, 1); rest->len && rest->at[0] != '"';) {
        bool is_escape = span_starts(*rest, "\\\"") || span_starts(*rest, "\\\\");
        buf_add_char(out, rest->at[is_escape]);
        *rest = span_after(*rest, 1 + (size_t)is_escape);
    }
    span_cut(rest, ';');
}

/* Leaves `out` empty if the header has none of that name. */
static void read_parameter(struct span header, const char *name, struct buf *out) {
    for (span_cut(&header, ';'); header.len;) {
        bool is_wanted = span_is_nocase(span_trim(span_cut(&header, '=')), name);
        header = span_trim(header);
        out->len = 0;
        take_value(&header, out);
        if (is_wanted)
            return;
    }
    out->len = 0;
}

bool multipart_start(struct multipart *form, struct span content_type) {
    struct span rest = content_type, type = span_trim(span_cut(&rest, ';'));
    *form = (struct multipart){.name = buf_with_limit(MULTIPART_HEAD_MAX),
                               .filename = buf_with_limit(MULTIPART_HEAD_MAX),
                               .input = buf_with_limit(MIB)};
    read_parameter(content_type, "boundary", &form->name);
    struct span boundary = buf_span(&form->name);
    snprintf(form->delimiter, sizeof form->delimiter, "\r\n--%.*s", SPAN_ARG(boundary));
    buf_add(&form->input, SPAN("\r\n")); /* which the first delimiter may lack */
    return span_is_nocase(type, "multipart/form-data") && !form->name.failed && boundary.len &&
           boundary.len <= MULTIPART_BOUNDARY_MAX;
}

void multipart_add(struct multipart *form, struct span bytes) {
    buf_drop(&form->input, form->used);
    form->used = 0;
    if (form->place != MULTIPART_AFTER)
        buf_add(&form->input, bytes);
}

static enum multipart_event fail(struct multipart *form, const char *problem) {
    form->problem = problem;
    return MULTIPART_BAD;
}

/* `rest` follows a delimiter. */
static enum multipart_event read_head(struct multipart *form, struct span rest) {
    if (span_starts(rest, "--")) {
        form->place = MULTIPART_AFTER;
        return MULTIPART_END;
    }
    const char *end = memmem(rest.at, MIN(rest.len, (size_t)MULTIPART_HEAD_MAX), "\r\n\r\n", 4);
    if (!end)
        return rest.len < MULTIPART_HEAD_MAX ? MULTIPART_WAIT
                                             : fail(form, "the headers of a part are too long");
    struct span lines = span_between(rest.at, end);
    form->used += lines.len + 4;
    form->name.len = form->filename.len = 0;
    if (span_trim(span_cut(&lines, '\n')).len)
        return fail(form, "the boundary occurs inside a part");
    while (lines.len) {
        struct span value = span_cut(&lines, '\n');
        if (!span_is_nocase(span_cut(&value, ':'), "content-disposition"))
            continue;
        read_parameter(value, "name", &form->name);
        read_parameter(value, "filename", &form->filename);
    }
    form->place = MULTIPART_IN_PART;
    return form->name.len ? MULTIPART_PART : fail(form, "a part has no name");
}

enum multipart_event multipart_next(struct multipart *form) {
    if (form->input.failed || form->name.failed || form->filename.failed)
        return fail(form, "pacer is out of memory");
    if (form->problem || form->place == MULTIPART_AFTER)
        return form->problem ? MULTIPART_BAD : MULTIPART_END;
    struct span rest = span_after(buf_span(&form->input), form->used);
    if (form->place == MULTIPART_IN_HEAD)
        return read_head(form, rest);
    size_t len = strlen(form->delimiter);
    const char *found = memmem(rest.at, rest.len, form->delimiter, len);
    /* The last bytes may be the start of a delimiter. */
    form->data =
        found ? span_between(rest.at, found) : span_head(rest, rest.len - MIN(rest.len, len - 1));
    form->used += form->data.len;
    if (form->data.len && form->place == MULTIPART_IN_PART)
        return MULTIPART_DATA;
    if (!found)
        return MULTIPART_WAIT;
    form->used += len;
    form->place = MULTIPART_IN_HEAD;
    return read_head(form, span_after(rest, form->data.len + len));
}

void multipart_free(struct multipart *form) {
    buf_free(&form->name);
    buf_free(&form->filename);
    buf_free(&form->input);
}
