#include <stdlib.h>

#include "lib/net/http/http_exchange.h"

static void drive(struct task *task) {
    struct http_exchange *x = CONTAINER_OF(task, struct http_exchange, task);
    loop_post(x->server->loop, x->local->wake);
    if (x->state == EXCHANGE_HANDLING)
        return;
    x->local->exchange = NULL;
    exchange_destroy(x);
}

bool http_server_open_local(struct http_server *server, struct buf *head, struct buf *body,
                            struct http_local *local) {
    struct http_exchange *x = server->drained || head->failed ? NULL : calloc(1, sizeof *x);
    if (!x) {
        buf_free(body);
        return false;
    }
    int64_t now = clock_now();
    struct span input = buf_span(head);
    x->server = server;
    x->body = buf_take(body);
    http_parser_start(&x->parser, EXPECT_REQUEST, head->len);
    if (http_parse(&x->parser, &input) != PARSED_HEAD) {
        exchange_destroy(x);
        return false;
    }
    x->request = (struct http_request){.head = &x->parser.head,
                                       .body = buf_span(&x->body),
                                       .first_byte_at = now,
                                       .received_at = now,
                                       .origin = local->origin};
    exchange_name_request(x);
    x->state = EXCHANGE_HANDLING;
    x->task.run = drive;
    x->local = local;
    x->local_waits = true;
    list_append(&server->connections, &x->link);
    local->exchange = x;
    return true;
}
