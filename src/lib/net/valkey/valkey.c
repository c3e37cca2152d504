#include "lib/net/valkey/valkey.h"

#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <stdlib.h>

#include "lib/base/digest.h"
#include "lib/net/valkey/valkey_session.h"

enum { SCRIPTS_MAX = 64, SHA1_HEX_SIZE = 40, ASK_AGAIN_MS = 1000 };

struct script {
    const char *source;
    uint64_t generation; /* in which it was last loaded */
    char name[DIGEST_HEX_SIZE];
};

/* A connection that has subscribed can do nothing else. */
struct listener {
    struct valkey_session session;
    struct map subscriptions;
    struct task ask_again;
    struct timer timer;
};

struct valkey {
    struct valkey_session session;
    struct listener *listener; /* made on first use */
    struct script scripts[SCRIPTS_MAX];
};

struct valkey *valkey_new(struct loop *loop, struct pool *pool,
                          const struct valkey_server *server) {
    struct valkey *v = calloc(1, sizeof *v);
    if (!v)
        return NULL;
    v->session.loop = loop;
    v->session.pool = pool;
    v->session.server = server;
    valkey_session_open(&v->session);
    return v;
}

void valkey_free(struct valkey *v) {
    if (!v)
        return;
    if (v->listener) {
        valkey_session_close(&v->listener->session);
        map_free(&v->listener->subscriptions);
        task_cancel(&v->listener->ask_again);
        timer_stop(v->session.loop, &v->listener->timer);
    }
    valkey_session_close(&v->session);
    free(v->listener);
    free(v);
}

bool valkey_is_up(const struct valkey *v) {
    return v->session.is_up;
}

const char *valkey_problem(const struct valkey *v) {
    return v->session.is_up ? "" : v->session.problem.message;
}

void valkey_drain(struct valkey *v, struct task *wake) {
    v->session.drained = wake;
    loop_post(v->session.loop, &v->session.task);
}

bool valkey_send(struct valkey *v, struct valkey_request *request, const struct span *words,
                 size_t count) {
    return valkey_session_send(&v->session, request, NULL, 0, words, count);
}

static struct script *find_script(struct valkey *v, const char *source) {
    struct script *script = v->scripts;
    while (script->source && script->source != source)
        INVARIANT(++script < v->scripts + SCRIPTS_MAX);
    struct digest sha1 = {0};
    if (!script->source && EVP_Digest(source, strlen(source), sha1.bytes, NULL, EVP_sha1(), NULL)) {
        digest_hex(&sha1, script->name);
        script->source = source;
    }
    return script->source ? script : NULL;
}

bool valkey_run(struct valkey *v, struct valkey_request *request, const char *script,
                size_t key_count, const struct span *words, size_t count) {
    struct script *known = find_script(v, script);
    if (request)
        valkey_request_end(request);
    if (!known)
        return false;
    if (known->generation != v->session.generation) {
        const struct span load[] = {SPAN("SCRIPT"), SPAN("LOAD"), span_of(script)};
        if (!valkey_send(v, NULL, load, COUNT(load)))
            return false;
        known->generation = v->session.generation;
    }
    const struct span head[] = {
        SPAN("EVALSHA"), {known->name, SHA1_HEX_SIZE}, VALKEY_NUMBER((int64_t)key_count)};
    return valkey_session_send(&v->session, request, head, COUNT(head), words, count);
}

void valkey_flush(struct valkey *v) {
    valkey_session_flush(&v->session);
}

void valkey_request_end(struct valkey_request *request) {
    if (request->slot)
        *request->slot = NULL;
    freeReplyObject(request->reply);
    *request = (struct valkey_request){.wake = request->wake};
}

struct span valkey_text(const redisReply *reply) {
    bool is_text =
        reply && (reply->type == REDIS_REPLY_STRING || reply->type == REDIS_REPLY_STATUS);
    return is_text ? (struct span){reply->str, reply->len} : SPAN_NONE;
}

int64_t valkey_number(const redisReply *reply, int64_t otherwise) {
    if (reply && reply->type == REDIS_REPLY_INTEGER)
        return reply->integer;
    struct span text = valkey_text(reply);
    bool is_negative = span_starts(text, "-");
    int64_t size;
    if (!span_to_count(span_after(text, is_negative), &size))
        return otherwise;
    return is_negative ? -size : size;
}

const redisReply *valkey_item(const redisReply *reply, size_t index) {
    bool has_it = reply && reply->type == REDIS_REPLY_ARRAY && index < reply->elements;
    return has_it ? reply->element[index] : NULL;
}

struct span valkey_spell(char room[24], int64_t value) {
    return (struct span){room, (size_t)snprintf(room, 24, "%" PRId64, value)};
}

struct valkey_channel valkey_channel(const struct valkey *v, struct span name) {
    struct valkey_channel channel;
    snprintf(channel.text, sizeof channel.text, VALKEY_PREFIX "%" PRId64 ":%.*s",
             v->session.server->database, SPAN_ARG(name));
    return channel;
}

static struct valkey_subscription *subscription_of(struct map_node *node) {
    return CONTAINER_OF(node, struct valkey_subscription, node);
}

static void on_confirmed(struct task *task) {
    struct valkey_subscription *s = CONTAINER_OF(task, struct valkey_subscription, confirmed);
    if (!s->request.reply)
        return;
    valkey_request_end(&s->request);
    s->holds = true;
    s->hear(s, SPAN_NONE);
}

static void ask_for(struct listener *listener, struct valkey_subscription *s) {
    s->holds = false;
    if (!s->request.waits)
        valkey_session_send(&listener->session, &s->request, &SPAN("SUBSCRIBE"), 1, &s->node.key,
                            1);
    timer_wake_by(listener->session.loop, &listener->timer,
                  clock_after_ms(clock_now(), ASK_AGAIN_MS));
}

/* For those that were refused, or found the pipeline full. */
static void ask_again(struct task *task) {
    struct listener *listener = CONTAINER_OF(task, struct listener, ask_again);
    MAP_EACH(node, &listener->subscriptions)
        if (!subscription_of(node)->holds && !subscription_of(node)->request.reply)
            ask_for(listener, subscription_of(node));
}

static void on_ready(struct valkey_session *session) {
    struct listener *listener = CONTAINER_OF(session, struct listener, session);
    MAP_EACH(node, &listener->subscriptions)
        ask_for(listener, subscription_of(node));
}

static void on_message(struct valkey_session *session, struct span channel, struct span message) {
    const struct map *all = &CONTAINER_OF(session, struct listener, session)->subscriptions;
    for (struct map_node *node = map_find(all, channel); node; node = map_find_next(node)) {
        struct valkey_subscription *s = subscription_of(node);
        if (!message.at || s->request.waits)
            continue;
        on_confirmed(&s->confirmed); /* it may have come in the same read */
        s->hear(s, message);
    }
}

static struct listener *listener_new(const struct valkey_session *like) {
    struct listener *listener = calloc(1, sizeof *listener);
    if (!listener)
        return NULL;
    listener->session.loop = like->loop;
    listener->session.pool = like->pool;
    listener->session.server = like->server;
    listener->session.on_ready = on_ready;
    listener->session.on_message = on_message;
    listener->ask_again.run = ask_again;
    listener->timer.wake = &listener->ask_again;
    valkey_session_open(&listener->session);
    return listener;
}

bool valkey_subscribe(struct valkey *v, struct valkey_subscription *subscription) {
    if (!v->listener && !(v->listener = listener_new(&v->session)))
        return false;
    subscription->confirmed.run = on_confirmed;
    subscription->request.wake = &subscription->confirmed;
    map_add(&v->listener->subscriptions, &subscription->node, span_of(subscription->channel.text));
    ask_for(v->listener, subscription);
    return true;
}

void valkey_unsubscribe(struct valkey *v, struct valkey_subscription *subscription) {
    if (!subscription->node.back)
        return;
    map_remove(&v->listener->subscriptions, &subscription->node);
    valkey_request_end(&subscription->request);
    task_cancel(&subscription->confirmed);
    if (!map_find(&v->listener->subscriptions, subscription->node.key))
        valkey_session_send(&v->listener->session, NULL, &SPAN("UNSUBSCRIBE"), 1,
                            &subscription->node.key, 1);
}
