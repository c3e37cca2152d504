#include "app/admin/dashboard.h"

#include <stdlib.h>

#include "app/admin/dashboard_page.h"
#include "call/auth.h"
#include "lib/net/http/gunzip.h"

#ifdef PACER_WITHOUT_DASHBOARD

void dashboard_serve_page(struct worker *worker, struct http_exchange *exchange) {
    respond_whole(worker, exchange, 404, SPAN("content-type: text/plain; charset=utf-8\r\n"),
                  SPAN("This pacer was built without its dashboard (-DPACER_DASHBOARD=OFF).\n"
                       "\"pacer report\" and GET /pacer/report give the same figures.\n"));
}

#else

static bool accepts_gzip(struct span codings) {
    while (codings.len) {
        struct span weight = span_cut(&codings, ','), name = span_trim(span_cut(&weight, ';'));
        double q = 1;
        if (span_is_nocase(name, "gzip"))
            return !span_to_double(span_after(span_trim(weight), strlen("q=")), &q) || q > 0;
    }
    return false;
}

/* The caller frees the result, which is NULL without memory. */
static char *decode_page(void) {
    char *text = malloc(dashboard_page.size);
    struct gunzip *decoder = gunzip_new();
    size_t len = 0;
    ssize_t taken = text && decoder && gunzip_add(decoder, dashboard_page.gzip);
    for (; taken > 0 && len < dashboard_page.size; len += (size_t)MAX(taken, 0))
        taken = gunzip_take(decoder, text + len, dashboard_page.size - len);
    gunzip_free(decoder);
    if (len == dashboard_page.size)
        return text;
    free(text);
    return NULL;
}

void dashboard_serve_page(struct worker *worker, struct http_exchange *exchange) {
    const struct http_head *head = http_exchange_request(exchange)->head;
    struct buf *headers = &worker->output;
    buf_clear(headers);
    buf_printf(headers,
               "content-type: text/html; charset=utf-8\r\ncache-control: no-cache\r\netag: %s\r\n"
               "vary: accept-encoding\r\nx-content-type-options: nosniff\r\n"
               "referrer-policy: same-origin\r\n%s",
               dashboard_page.etag, dashboard_page.headers);
    int status = span_contains(http_header(head, "if-none-match"), dashboard_page.etag) ? 304 : 200;
    struct span body = SPAN("");
    char *decoded = NULL;
    if (status == 200 && accepts_gzip(http_header(head, "accept-encoding"))) {
        buf_add_text(headers, "content-encoding: gzip\r\n");
        body = dashboard_page.gzip;
    } else if (status == 200) {
        decoded = decode_page();
        body = (struct span){decoded, dashboard_page.size};
    }
    if (body.at && !headers->failed)
        respond_whole(worker, exchange, status, buf_span(headers), body);
    else
        respond_error(worker, exchange,
                      api_error_of(CODE_OVERLOADED, SPAN("pacer is out of memory.")));
    free(decoded);
}

#endif
