#include "app/admin/trace_listing.h"

#include "core/trace/form.h"
#include "lib/base/clock.h"

enum { DEFAULT_COUNT = 50, COUNT_MAX = 10000 };

bool listing_read(struct handler *h, const char *const *own, struct listing *listing) {
    if (!query_scope(h, own, &listing->period, &listing->filters) ||
        !query_either(h, "order", "latest", "slowest", &listing->slowest))
        return false;
    listing->id = span_of(query_get(h, "id"));
    if (listing->id.at && !query_get(h, "since") && !query_get(h, "from") && !query_get(h, "to"))
        listing->period = ALL_TIME;
    const char *limit = query_get(h, "limit");
    int64_t count = DEFAULT_COUNT;
    if (limit && (!span_to_count(span_of(limit), &count) || count < 1 || count > COUNT_MAX))
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "The parameter limit must be a number from 1 to %d.", COUNT_MAX);
    listing->limit = (size_t)count;
    return true;
}

void listing_add_rest(struct buf *out, const char *next, int64_t searched_from_us) {
    char time[CLOCK_TEXT_SIZE];
    clock_format(MAX(searched_from_us, 0), time);
    buf_add_text(out, "\"next\":");
    form_add_string_or_null(out, span_of(next));
    buf_add_text(out, ",\"searched_from\":");
    form_add_string_or_null(out, searched_from_us == NONE ? SPAN_NONE : span_of(time));
    buf_add_text(out, "}\n");
}
