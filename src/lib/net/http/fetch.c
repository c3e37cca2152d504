#include "lib/net/http/fetch.h"

#include <openssl/ssl.h>

#include "lib/net/http/dial.h"
#include "lib/net/http/gunzip.h"

#define RESPONSE_HEAD_LIMIT (64 * KIB)

void fetch_add_request_line(struct buf *head, const struct origin *origin, struct span method,
                            struct span path, struct span query) {
    const struct url *url = &origin->url;
    buf_add(head, method);
    buf_add_char(head, ' ');
    buf_add(head, url->path);
    buf_add(head, path.len || url->path.len ? path : SPAN("/"));
    if (url->query.len || query.len)
        buf_add_char(head, '?');
    buf_add(head, url->query);
    if (url->query.len && query.len)
        buf_add_char(head, '&');
    buf_add(head, query);
    buf_add(head, SPAN(" HTTP/1.1\r\n"));
    http_add_header(head, SPAN("host"), url->authority);
}

void fetch_init(struct fetch *f, struct pool *pool, const struct fetch_request *request,
                struct task *wake) {
    *f = (struct fetch){
        .pool = pool, .request = *request, .wake = wake, .awaits_signer = request->signer};
}

static void hang_up(struct fetch *f) {
    dial_free(f->dial);
    gunzip_free(f->gunzip);
    pool_discard(f->connection);
    f->dial = NULL;
    f->gunzip = NULL;
    f->connection = NULL;
}

static void finish_signer(struct fetch *f, int status) {
    if (f->request.signer)
        f->signer_renews = f->request.signer->finish(f->request.signer, status);
    f->request.signer = NULL;
}

void fetch_close(struct fetch *f) {
    hang_up(f);
    finish_signer(f, NONE);
}

void fetch_finish(struct fetch *f) {
    struct connection *connection = f->connection;
    if (connection && f->has_head && f->written_at && connection->parser.head.keep_alive) {
        enum http_parsed parsed;
        while ((parsed = http_parse(&connection->parser, &f->input)) == PARSED_BODY)
            continue;
        if (parsed != PARSED_BADLY && f->input.len == 0) {
            pool_put(connection);
            f->connection = NULL;
        }
    }
    fetch_close(f);
}

const struct http_head *fetch_head(const struct fetch *f) {
    return &f->connection->parser.head;
}

void fetch_pause(struct fetch *f, bool paused) {
    if (f->paused != paused && f->connection && !f->dial)
        socket_set_reading(f->connection->socket, !(f->paused = paused));
}

static enum fetch_event fail(struct fetch *f, struct error *error, const char *what,
                             const char *why) {
    error_format(error, "%s%s%s", what, why ? ": " : "", why ? why : "");
    fetch_close(f);
    return FETCH_FAILED;
}

static void expect_response(struct fetch *f) {
    http_parser_start(&f->connection->parser,
                      f->request.expects_no_body ? EXPECT_RESPONSE_WITHOUT_BODY : EXPECT_RESPONSE,
                      RESPONSE_HEAD_LIMIT);
}

/* 1 once there is an open connection. */
static int connect_step(struct fetch *f, struct error *error) {
    if (!f->connection) {
        f->connection = pool_take(f->pool, f->request.origin, f->wake);
        if (f->connection && f->connection->reused && f->request.needs_new_connection) {
            socket_close(f->connection->socket); /* it takes this one's place, so none pile up */
            f->connection->socket = NULL;
            f->connection->reused = false;
        }
        f->on_reused_connection = f->connection && f->connection->reused;
        if (f->connection && !f->on_reused_connection)
            f->dial =
                dial_new(f->connection, f->request.origin, f->request.connect_timeout_ms, f->wake);
        if (!f->on_reused_connection && !f->dial) {
            error_format(error, "cannot connect: out of memory");
            return IO_FAILED;
        }
    }
    int result = f->dial ? dial_advance(f->dial, error) : 1;
    if (result == 1) {
        dial_free(f->dial);
        f->dial = NULL;
        expect_response(f);
    }
    return result;
}

/* 1 once the response can be listened for, which may be before all has been written. */
static int send_step(struct fetch *f, struct error *error) {
    struct fetch_request *request = &f->request;
    int is_signed = f->awaits_signer ? request->signer->sign(request->signer, f, error) : 1;
    if (is_signed != 1)
        return is_signed;
    f->awaits_signer = false;
    for (;;) {
        int connected = f->connection && !f->dial ? 1 : connect_step(f, error);
        if (connected != 1)
            return connected;
        ssize_t taken = socket_write(f->connection->socket, request->parts, request->part_count);
        if (taken >= 0) {
            f->wrote_any |= taken > 0;
            socket_skip_written(&request->parts, &request->part_count, (size_t)taken);
            if (request->part_count == 0)
                f->written_at = clock_now();
            return 1;
        }
        if (f->wrote_any || !f->on_reused_connection) {
            /* A server that refuses a request early hangs up; its answer may still be there. */
            request->part_count = 0;
            f->connection->socket->hung_up = true;
            return 1;
        }
        hang_up(f); /* it died while idle, and nothing was sent: take another */
    }
}

/* Under TLS 1.3 the session ticket comes after the handshake, so it is there by the first response.
 */
static void remember_session(struct connection *connection) {
    SSL_SESSION *session = SSL_get1_session(connection->socket->tls);
    if (session && SSL_SESSION_is_resumable(session)) {
        SSL_SESSION_free(connection->site->session);
        connection->site->session = session;
    } else {
        SSL_SESSION_free(session);
    }
}

/* Leaves an idle connection a second before the server would, so that the two never cross. */
static void heed_keep_alive(struct connection *connection, struct span hint) {
    int64_t seconds;
    if (span_starts(hint, "timeout=") &&
        span_to_count(span_after(span_cut(&hint, ','), 8), &seconds) && seconds < 3600)
        connection->idle_ms = MIN(connection->idle_ms, MAX(seconds * 1000 - 1000, 500));
}

static enum fetch_event take_head(struct fetch *f, struct error *error) {
    struct connection *connection = f->connection;
    const struct http_head *head = &connection->parser.head;
    f->has_head = true;
    f->request.part_count = 0; /* after an early answer the rest is not wanted */
    finish_signer(f, head->status);
    if (!connection->reused) {
        heed_keep_alive(connection, http_header(head, "keep-alive"));
        if (connection->socket->tls)
            remember_session(connection);
    }
    struct span encoding = http_header(head, "content-encoding");
    if (encoding.len == 0 || span_is_nocase(encoding, "identity"))
        return FETCH_HEAD;
    if (!span_is_nocase(encoding, "gzip") && !span_is_nocase(encoding, "x-gzip"))
        return fail(f, error, "the reply has a Content-Encoding other than gzip", NULL);
    f->gunzip = gunzip_new();
    return f->gunzip ? FETCH_HEAD : fail(f, error, "out of memory", NULL);
}

static enum fetch_event take_end(struct fetch *f, struct error *error) {
    if (f->gunzip && !gunzip_is_whole(f->gunzip))
        return fail(f, error, "the reply's gzip data ends early", NULL);
    fetch_finish(f);
    return FETCH_END;
}

static enum fetch_event take_close(struct fetch *f, ssize_t how, struct error *error) {
    if (how == IO_END && http_parser_ends_at_close(&f->connection->parser))
        return take_end(f, error);
    return fail(f, error,
                f->has_head ? "the connection closed in mid-reply"
                            : "the connection closed before any reply",
                how == IO_END ? NULL : f->connection->socket->failure);
}

/* Decoded bytes go where the input was, so this waits until all of that is parsed. */
static enum fetch_event take_decoded(struct fetch *f, struct error *error) {
    char *into = f->connection->socket->loop->input;
    ssize_t count = gunzip_take(f->gunzip, into, LOOP_INPUT_BYTES);
    if (count < 0)
        return fail(f, error, "the reply's gzip data is damaged", NULL);
    f->data = (struct span){into, (size_t)count};
    return count ? FETCH_DATA : FETCH_WAIT;
}

static enum fetch_event receive_step(struct fetch *f, struct error *error) {
    struct http_parser *parser = &f->connection->parser;
    struct socket *socket = f->connection->socket;
    if (f->has_head && parser->text.data)
        http_parser_drop_head(parser);
    for (;;) {
        if (f->gunzip && f->input.len == 0) {
            enum fetch_event event = f->paused ? FETCH_WAIT : take_decoded(f, error);
            if (f->paused || event != FETCH_WAIT)
                return event;
        }
        switch (http_parse(parser, &f->input)) {
        case PARSED_HEAD:
            if (parser->head.status >= 200)
                return take_head(f, error);
            expect_response(f); /* that was 100 Continue or the like */
            continue;
        case PARSED_BODY:
            f->data = parser->body;
            if (!f->gunzip)
                return FETCH_DATA;
            if (!gunzip_add(f->gunzip, parser->body))
                return fail(f, error, "out of memory", NULL);
            parser->head.keep_alive &= f->input.len == 0; /* bytes past the response's end */
            f->input.len = 0;
            continue;
        case PARSED_END:
            return take_end(f, error);
        case PARSED_BADLY:
            return fail(f, error, "the reply is not valid HTTP", parser->problem);
        case PARSED_NOTHING:
            break;
        }
        ssize_t count =
            f->paused ? IO_WAIT : socket_read(socket, socket->loop->input, LOOP_INPUT_BYTES);
        if (count <= 0)
            return count == IO_WAIT ? FETCH_WAIT : take_close(f, count, error);
        f->input = (struct span){socket->loop->input, (size_t)count};
        f->read_any = true;
    }
}

enum fetch_event fetch_next(struct fetch *f, struct error *error) {
    int sent = f->request.part_count ? send_step(f, error) : 1;
    if (sent == 1)
        return receive_step(f, error);
    if (sent == IO_WAIT)
        return FETCH_WAIT;
    fetch_close(f);
    return FETCH_FAILED;
}
