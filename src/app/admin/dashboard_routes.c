/* The page at /. It holds no data, so it needs no key. */
#include "app/admin/dashboard_page.h"
#include "app/admin/routes.h"
#include "lib/net/http/gunzip.h"

#ifdef PACER_WITHOUT_DASHBOARD

static bool serve_page(struct handler *h) {
    return handler_respond(
        h, 404, "content-type: text/plain; charset=utf-8\r\n",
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

static void add_decoded_page(struct buf *out) {
    char *text = buf_reserve(out, dashboard_page.size);
    struct gunzip *decoder = gunzip_new();
    ssize_t taken = text && decoder && gunzip_add(decoder, dashboard_page.gzip);
    for (; taken > 0 && out->len < dashboard_page.size; out->len += (size_t)MAX(taken, 0))
        taken = gunzip_take(decoder, text + out->len, dashboard_page.size - out->len);
    gunzip_free(decoder);
    out->failed |= out->len != dashboard_page.size;
}

static bool serve_page(struct handler *h) {
    const struct http_head *head = h->request->head;
    bool is_fresh = span_contains(http_header(head, "if-none-match"), dashboard_page.etag);
    bool is_gzip = !is_fresh && accepts_gzip(http_header(head, "accept-encoding"));
    handler_format_headers(
        h,
        "content-type: text/html; charset=utf-8\r\ncache-control: no-cache\r\netag: %s\r\n"
        "vary: accept-encoding\r\nx-content-type-options: nosniff\r\n"
        "referrer-policy: same-origin\r\n%s%s",
        dashboard_page.etag, dashboard_page.headers, is_gzip ? "content-encoding: gzip\r\n" : "");
    if (is_gzip)
        return handler_respond(h, 200, h->headers, dashboard_page.gzip);
    if (is_fresh)
        h->status = 304;
    else
        add_decoded_page(&h->body);
    return false;
}

#endif

const struct route dashboard_routes[] = {
    {"GET HEAD", "/", ACCESS_OPEN, .serve = serve_page},
    {0},
};
