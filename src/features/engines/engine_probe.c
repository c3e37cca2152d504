#include "features/engines/engine_probe.h"

#include <stdlib.h>

#include "lib/json/write.h"
#include "lib/net/http/fetch.h"
#include "services/upstream/credentials/signer.h"
#include "services/upstream/provider.h"

enum { TICK_MS = 200, SETTINGS_MS = 30000, FIRST_RETRY_MS = 1000 };
/* Ollama may have to load the model first. */
enum { TIMEOUT_MS = 60000, CONNECT_TIMEOUT_MS = 5000 };
#define REPLY_MAX MIB
#define PARTIAL_ANSWER "One, two,"

struct engine_probe {
    struct worker *worker;
    const struct upstream *upstream;
    size_t replica;
    struct upstream_load *load;
    struct engine_facts *facts;
    struct task task;
    struct timer timer;
    int64_t settings_due, retry_ms;

    enum { ASKS_NOTHING, ASKS_SETTINGS, ASKS_TEMPLATE } asks;
    struct template_check check;
    struct fetch fetch;
    struct buf head, body, reply;
    struct span parts[2];
    int64_t gives_up_at;
};

static void read_props(struct engine_probe *probe, const struct jnode *props) {
    const struct jnode *settings = jnode_get(props, "default_generation_settings");
    int64_t slots = usage_token_count(jnode_get(props, "total_slots"));
    int64_t context = usage_token_count(jnode_get(settings, "n_ctx")); /* of one slot */
    probe->load->engine.shows_templates = settings != NULL;
    probe->facts->slots = slots > 0 ? slots : NONE;
    probe->facts->kv_tokens = slots > 0 && context > 0 ? slots * context : NONE;
}

static void read_server_info(struct engine_probe *probe, const struct jnode *info) {
    int64_t slots = usage_token_count(jnode_get(info, "max_running_requests"));
    int64_t tokens = usage_token_count(jnode_get(info, "max_total_num_tokens"));
    probe->load->engine.low_priority_first =
        jnode_has_type(jnode_get(info, "schedule_low_priority_values_first"), J_TRUE);
    probe->facts->slots = slots > 0 ? slots : NONE;
    probe->facts->kv_tokens = tokens > 0 ? tokens : probe->facts->kv_tokens;
}

/* Paths start at the server's root. Neither template route runs the model. */
static const struct routes {
    const char *settings;
    void (*read_settings)(struct engine_probe *, const struct jnode *);
    const char *template;
} routes[KIND_COUNT] = {
    [KIND_LLAMACPP] = {"/props", read_props, "/apply-template"},
    [KIND_SGLANG] = {"/get_server_info", read_server_info, NULL},
    [KIND_OLLAMA] = {.template = "/v1/chat/completions"},
};

static void hang_up(struct engine_probe *probe) {
    fetch_close(&probe->fetch);
    buf_free(&probe->head);
    buf_free(&probe->body);
    buf_free(&probe->reply);
    probe->asks = ASKS_NOTHING;
}

static void ask(struct engine_probe *probe, const char *path, int64_t now) {
    const struct origin *origin = probe->upstream->replicas[probe->replica];
    const struct state *state = probe->worker->state;
    struct origin root = *origin;
    root.url.path.len -= span_ends(root.url.path, "/v1") ? strlen("/v1") : 0;
    bool posts = probe->body.len > 0;
    probe->head = buf_with_limit(64 * KIB);
    probe->reply = buf_with_limit(REPLY_MAX);
    probe->parts[1] = buf_span(&probe->body);
    provider_write_head(&probe->head,
                        &(struct upstream_request){
                            probe->upstream, probe->replica, &root,
                            .method = posts ? SPAN("POST") : SPAN("GET"), .path = span_of(path),
                            .query = SPAN(""), .headers = "accept: application/json\r\n",
                            .body = &probe->parts[1], .part_count = posts, .is_json = posts});
    probe->parts[0] = buf_span(&probe->head);
    probe->gives_up_at = clock_after_ms(now, TIMEOUT_MS);
    fetch_init(
        &probe->fetch, probe->worker->pool,
        &(struct fetch_request){origin, probe->parts, 1 + (size_t)posts,
                                .connect_timeout_ms = CONNECT_TIMEOUT_MS,
                                .signer = signer_for(state->commons->credentials, state->config,
                                                     probe->upstream, probe->replica, API_CHAT)},
        &probe->task);
    if (probe->head.failed || probe->body.failed)
        hang_up(probe);
}

static void write_check(struct engine_probe *probe) {
    probe->body = buf_with_limit(4 * KIB);
    buf_add_text(&probe->body, "{\"model\":");
    jwrite_string(&probe->body, span_of(probe->check.model));
    buf_add_text(&probe->body, ",\"messages\":[{\"role\":\"user\",\"content\":\"Count.\"},"
                               "{\"role\":\"assistant\",\"content\":\"" PARTIAL_ANSWER "\\n\"}],"
                               "\"continue_final_message\":true,\"add_generation_prompt\":false,"
                               "\"max_tokens\":1,\"_debug_render_only\":true}");
}

static void begin(struct engine_probe *probe, int64_t now) {
    const struct routes *own = &routes[probe->upstream->kind];
    if (now >= probe->settings_due) {
        probe->asks = ASKS_SETTINGS;
        probe->settings_due = clock_after_ms(now, probe->retry_ms);
        probe->retry_ms = MIN(2 * probe->retry_ms, SETTINGS_MS);
        ask(probe, own->settings, now);
    } else if (own->template &&
               engine_traits_take_check(&probe->load->engine, probe->replica, &probe->check)) {
        probe->asks = ASKS_TEMPLATE;
        write_check(probe);
        ask(probe, own->template, now);
    }
}

static enum last_turn judge_template(const struct jnode *reply) {
    const struct jnode *prompt = jnode_get(jnode_get(reply, "_debug_info"), "rendered_template");
    struct span text = jnode_inner(prompt ? prompt : jnode_get(reply, "prompt"));
    return span_ends(text, PARTIAL_ANSWER "\\n") ? LAST_TURN_OPEN
           : span_ends(text, PARTIAL_ANSWER)     ? LAST_TURN_TRIMMED
                                                 : LAST_TURN_CLOSED;
}

static void take_reply(struct engine_probe *probe, int64_t now) {
    const struct jnode *reply = jdoc_scan(&probe->worker->reply_doc, buf_span(&probe->reply));
    if (!reply)
        return;
    if (probe->asks == ASKS_TEMPLATE) {
        engine_traits_note(&probe->load->engine, &probe->check, judge_template(reply), now);
        return;
    }
    routes[probe->upstream->kind].read_settings(probe, reply);
    admission_note_engine(probe->load->admission, probe->replica, probe->facts);
    probe->settings_due = clock_after_ms(now, SETTINGS_MS);
    probe->retry_ms = FIRST_RETRY_MS;
}

/* False once the request is over. */
static bool read_reply(struct engine_probe *probe, int64_t now) {
    for (;;) {
        enum fetch_event event = fetch_next(&probe->fetch, &(struct error){0});
        if (event == FETCH_WAIT)
            return now < probe->gives_up_at;
        if (event == FETCH_DATA)
            buf_add(&probe->reply, probe->fetch.data);
        if (event == FETCH_END)
            take_reply(probe, now);
        if (event == FETCH_END || event == FETCH_FAILED || probe->reply.failed ||
            (event == FETCH_HEAD && fetch_head(&probe->fetch)->status != 200))
            return false;
    }
}

static void run(struct task *task) {
    struct engine_probe *probe = CONTAINER_OF(task, struct engine_probe, task);
    int64_t now = clock_now();
    if (!probe->asks)
        begin(probe, now);
    if (probe->asks && !read_reply(probe, now))
        hang_up(probe);
    int64_t next =
        routes[probe->upstream->kind].template ? clock_after_ms(now, TICK_MS) : probe->settings_due;
    timer_wake_by(probe->worker->loop, &probe->timer, probe->asks ? probe->gives_up_at : next);
}

struct engine_probe *engine_probe_new(struct worker *worker, const struct upstream *upstream,
                                      size_t replica, struct upstream_load *load,
                                      struct engine_facts *facts) {
    struct engine_probe *probe = malloc(sizeof *probe);
    if (!probe)
        return NULL;

    *probe = (struct engine_probe){worker,
                                   upstream,
                                   replica,
                                   load,
                                   facts,
                                   .task.run = run,
                                   .timer.wake = &probe->task,
                                   .settings_due = NEVER,
                                   .retry_ms = FIRST_RETRY_MS};
    timer_wake_by(worker->loop, &probe->timer, clock_now());
    return probe;
}

void engine_probe_follow_settings(struct engine_probe *probe) {
    if (!probe || !routes[probe->upstream->kind].settings || probe->settings_due != NEVER)
        return;
    probe->settings_due = 0;
    timer_wake_by(probe->worker->loop, &probe->timer, clock_now());
}

void engine_probe_free(struct engine_probe *probe) {
    if (!probe)
        return;
    hang_up(probe);
    timer_stop(probe->worker->loop, &probe->timer);
    task_cancel(&probe->task);
    free(probe);
}
