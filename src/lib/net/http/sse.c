#include "lib/net/http/sse.h"

#include "lib/base/text.h"

struct sse_reader sse_reader_with_limit(size_t event_limit) {
    return (struct sse_reader){.partial = buf_with_limit(event_limit),
                               .joined = buf_with_limit(event_limit)};
}

void sse_reader_free(struct sse_reader *r) {
    buf_free(&r->partial);
    buf_free(&r->joined);
}

/* The position of the first CR or LF, or the length. The window keeps bare-CR lines linear. */
static size_t line_length(struct span s) {
    enum { WINDOW = 1024 };
    for (size_t at = 0; at < s.len; at += WINDOW) {
        struct span window = span_head(span_after(s, at), WINDOW);
        const char *lf = memchr(window.at, '\n', window.len);
        const char *cr = memchr(window.at, '\r', lf ? (size_t)(lf - window.at) : window.len);
        if (cr || lf)
            return (size_t)((cr ? cr : lf) - s.at);
    }
    return s.len;
}

/* Finds how much of `input` belongs to the open event, and returns whether that ends it. */
static bool scan(struct sse_reader *r, struct span input, size_t *used) {
    for (*used = 0; *used < input.len;) {
        if (r->after_cr) {
            r->after_cr = false;
            r->bare_cr_lines = input.at[*used] != '\n';
            *used += !r->bare_cr_lines;
            if (r->ends_after_cr)
                return true;
            continue;
        }
        size_t len = input.at[*used] == '\n' ? 0 : line_length(span_after(input, *used));
        r->line_has_text |= len > 0;
        *used += len;
        if (*used == input.len)
            break;
        bool blank = !r->line_has_text, is_cr = input.at[(*used)++] == '\r';
        r->line_has_text = false;
        /* A blank line's CR waits for its LF, unless this stream's lines have none. */
        if (blank && (!is_cr || r->bare_cr_lines))
            return true;
        r->after_cr = is_cr;
        r->ends_after_cr = blank;
    }
    return false;
}

/* Takes a line and its ending off the front of `*rest`, and returns the line. */
static struct span take_line(struct span *rest) {
    struct span line = span_head(*rest, rest->at[0] == '\n' ? 0 : line_length(*rest));
    *rest = span_after(*rest, line.len);
    *rest = span_after(*rest, span_starts(*rest, "\r\n") ? 2 : 1);
    return line;
}

static bool is_withheld(struct span field) {
    return span_is(field, "id") || span_is(field, "retry") || text_skip_bom(field).len < field.len;
}

static void add_data_line(struct sse_reader *r, struct sse_event *event, struct span value) {
    if (event->data.at) {
        if (r->joined.len == 0)
            buf_add(&r->joined, event->data);
        buf_add_char(&r->joined, '\n');
        buf_add(&r->joined, value);
        value = buf_span(&r->joined);
    }
    event->data = value;
}

static void read_fields(struct sse_reader *r, struct sse_event *event) {
    for (struct span rest = event->raw; rest.len;) {
        struct span value = take_line(&rest), field = span_cut(&value, ':');
        value = span_after(value, span_starts(value, " "));
        if (span_is(field, "data"))
            add_data_line(r, event, value);
        else if (span_is(field, "event"))
            event->name = value;
        else
            event->has_withheld_line |= is_withheld(field);
    }
}

enum sse_result sse_next(struct sse_reader *r, struct span *input, struct sse_event *event) {
    if (r->handed_out)
        sse_reader_free(r);
    r->handed_out = false;
    size_t used;
    bool ended = scan(r, *input, &used);
    struct span raw = span_head(*input, used);
    *input = span_after(*input, used);
    if (!ended || r->partial.len) {
        buf_add(&r->partial, raw);
        raw = buf_span(&r->partial);
    }
    if (r->partial.failed || raw.len > r->partial.limit)
        return SSE_TOO_LARGE;
    if (!ended)
        return SSE_MORE;
    if (!r->began)
        raw = text_skip_bom(raw);
    r->began = true;
    *event = (struct sse_event){.raw = raw};
    read_fields(r, event);
    r->handed_out = r->partial.data || r->joined.data;
    return r->joined.failed ? SSE_TOO_LARGE : SSE_EVENT;
}

struct span sse_missing_end(const struct sse_reader *r) {
    if (r->handed_out || r->partial.len == 0)
        return SPAN("");
    return r->line_has_text || (r->after_cr && !r->ends_after_cr) ? SPAN("\n\n") : SPAN("\n");
}

void sse_add_event(struct buf *out, const struct sse_event *event) {
    if (!event->has_withheld_line) {
        buf_add(out, event->raw);
        return;
    }
    for (struct span rest = event->raw; rest.len;) {
        const char *start = rest.at;
        struct span line = take_line(&rest);
        if (!is_withheld(span_cut(&line, ':')))
            buf_add(out, span_between(start, rest.at));
    }
}
