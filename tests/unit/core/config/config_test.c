#include "unit.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/api/accept.h"
#include "core/config/keys.h"
#include "core/config/warnings.h"
#include "lib/base/random.h"
#include "lib/json/write.h"

#define UPSTREAM "upstreams: {u: {url: http://127.0.0.1:1}}\n"
#define WITH(keys) "upstreams: {u: {url: http://127.0.0.1:1, " keys "}}\n"
#define BUDGET(keys) UPSTREAM "models: {fast: }\nworkflows: {w: {" keys "}}\n"
#define RULES(list) BUDGET("rules: [" list "]")
#define CHAT_AND_BULK "workflows: {chat: {max_ttft_ms: 1000}, bulk: {class: background}}"
#define HOOK(keys) UPSTREAM "webhooks: {h: {" keys "}}\n"
#define PRICED(keys)                                                                               \
    UPSTREAM "models: {paid: {price: {input: 2, output: 8}}, bare: }\nworkflows: {w: {" keys "}}"  \
             "\n"
#define MIXED(keys)                                                                                \
    "upstreams: {o: {url: http://o, kind: openai}, a: {url: http://a, kind: anthropic}, e: {url: " \
    "http://e, routes: embeddings}}\n"                                                             \
    "models: {o: {upstream: o, price: &p {input: 1, output: 1}}, a: {upstream: a, price: *p}, e: " \
    "{upstream: e, price: *p}}\nworkflows: {w: {" keys "}}\n"

static const struct config_flags in_etc = {.file = "etc/p.yaml", .workers = NONE};

static struct config *parse_with(struct span text, const struct config_flags *flags) {
    struct error error;
    struct config *config = config_parse(text, flags, &error);
    if (!config)
        fail_msg("%s", error.message);
    INVARIANT(config);
    return config;
}

static struct config *parse(const char *text) {
    return parse_with(span_of(text), &in_etc);
}

static struct error api_error(struct span text) {
    struct error error;
    if (config_parse(text, &in_etc, &error))
        fail_msg("accepted: %.*s", SPAN_ARG(span_head(text, 200)));
    return error;
}

static const struct budget *budget_of(const struct config *config, const char *workflow) {
    const struct workflow *found = config_workflow(config, span_of(workflow));
    INVARIANT(found);
    return &found->budget;
}

static void defaults(void **state) {
    (void)state;
    struct config *config = parse(UPSTREAM "models: {m: }");
    assert_string_equal(config->listen_host, "127.0.0.1");
    assert_int_equal(config->listen_port, 4100);
    assert_string_equal(config->data_dir, "etc/pacer-data");
    assert_true(config->workers == NONE && !config->tls && !config->passthrough);
    assert_false(config->any_workflow);
    struct limits limits = {.body = 32 * MIB,
                            .headers = 64 * KIB,
                            .event = 16 * MIB,
                            .held_bodies = GIB,
                            .reply = 256 * MIB,
                            .json_depth = 128,
                            .head_timeout_ms = 30000,
                            .idempotency = 64 * MIB,
                            .cache = 256 * MIB,
                            .queue = 10000,
                            .runs = 100000,
                            .job_items = 50000,
                            .job_backlog = NONE,
                            .job_storage = 10 * GIB,
                            .accounts = 100000};
    assert_memory_equal(&config->limits, &limits, sizeof limits);
    struct retention retention = {7 * 86400000LL, 90 * 86400000LL, 10 * GIB, 7 * 86400000LL};
    assert_memory_equal(&config->retention, &retention, sizeof retention);
    const struct upstream *upstream = config->upstreams;
    assert_true(upstream->stream_usage && !upstream->forward_auth &&
                !upstream->settings->credential.source);
    assert_int_equal(upstream->connect_timeout_ms, 5000);
    assert_int_equal(upstream->apis, kind_traits[KIND_GENERIC].apis);
    assert_string_equal(config->models->upstream_name, "m");
    assert_ptr_equal(config->models->upstream, upstream);
    assert_true(isnan(config->models->price.output) && config->models->context_tokens == NONE);
    assert_int_equal(config->unlisted_model->index, 1);
    const struct budget *budget = &config->default_workflow->budget;
    assert_true(budget->max_total_ms == 600000 && budget->max_stall_ms == NONE);
    assert_true(budget->max_ttft_ms == NONE && budget->model_count == 0);
    assert_true(budget->thinking.effort == EFFORT_UNSET && budget->thinking.max_tokens == NONE);
    assert_true(budget->on_late == LATE_WAIT && budget->on_deadline == DEADLINE_FAIL);
    assert_true(budget->class == CLASS_INTERACTIVE && budget->backup_after_ms == BACKUP_AUTO);
    assert_true(budget->max_retries == 1 && budget->max_attempt_ms == NONE);
    assert_true(isnan(budget->max_cost_usd) && isnan(budget->error_budget));
    assert_true(!budget->stream_upstream && !budget->resume && !budget->accept);
    assert_true(!budget->classify.model && !budget->fallback_reply.text);
    assert_true(upstream->breaker.failures == 5 && upstream->breaker.cooldown_ms == 10000);
    assert_true(config->retry_budget.share == 0.2 && config->retry_budget.per_second == 10);
    config_release(config_hold(config));
    assert_string_equal(config->default_workflow->name, "default");
    config_release(config);
}

static const char full[] =
    "listen: '[::1]:0'\n"
    "data_dir: /var/p\n"
    "workers: 3\n"
    "passthrough: b\n"
    "cors: {origins: ['HTTPS://App.test:443/', 'http://localhost:8080']}\n"
    "workflows:\n"
    "  w: &w\n"
    "    models: [two, one]\n"
    "    max_ttft_ms: 1\n"
    "    max_tpot_ms: 2\n"
    "    max_first_answer_ms: 3\n"
    "    max_total_ms: 4\n"
    "    max_stall_ms: 5\n"
    "    max_input_tokens: 6\n"
    "    max_output_tokens: 7\n"
    "    thinking: {effort: Low, max_tokens: 8}\n"
    "    on_late: fail\n"
    "    class: background\n"
    "    max_attempt_ms: 11\n"
    "    max_retries: 0\n"
    "    backup_after_ms: off\n"
    "    error_budget: 0.5%\n"
    "    stream_upstream: true\n"
    "    resume: true\n"
    "    classify: {model: one}\n"
    "    accept: {regex: '^.', schema: {type: object, required: [a]}}\n"
    "    fallback_reply: {text: Sorry., notify: desk}\n"
    "    messages: {waiting: 잠시만요, answer_rejected: No., done: null}\n"
    "    rules:\n"
    "    - {when: {risk: low}, set: {models: one, max_cost_usd: 0.25, backup_after_ms: 0}}\n"
    "    - {name: hot, when: {error_budget_spent_over: 150%}, set: {max_retries: 2}}\n"
    "    on_deadline: truncate\n"
    "    instructions: |\n      Be brief.\n"
    "  default: {max_total_ms: 9, <<: [{max_tpot_ms: 10}, *w], max_ttft_ms: null}\n"
    "  고객 응대:\n"
    "retry_budget: {share: 0%, per_second: 0.5}\n"
    "webhooks: {desk: {url: 'http://127.0.0.1:4/a//?b', secret: whsec_aGk}}\n"
    "models:\n"
    "  one: {upstream: a, name: x, price: {input: 2, cached_input: 0.5, output: 8}}\n"
    "  two: {upstream: b, context_tokens: 100, max_output_tokens: 50}\n"
    "upstreams:\n"
    "  a: {url: [http://127.0.0.1:1/, http://127.0.0.1:2/api], kind: vllm, api_key: ${LINE}}\n"
    "  b:\n"
    "    url: http://127.0.0.1:3\n"
    "    routes: [chat, messages]\n"
    "    headers: {X-Team: blue}\n"
    "    forward_auth: yes\n"
    "    forward_headers: X-Trace\n"
    "    stream_usage: false\n";

static void every_field(void **state) {
    (void)state;
    struct config *config = parse(full);
    assert_string_equal(config->listen_host, "::1");
    assert_true(config->listen_port == 0 && config->workers == 3 && !config->unlisted_model);
    assert_string_equal(config->data_dir, "/var/p");
    assert_string_equal(config->cors_origins[0], "https://app.test");
    assert_string_equal(config->cors_origins[1], "http://localhost:8080");
    const struct upstream *a = &config->upstreams[0], *b = &config->upstreams[1];
    assert_true(a->kind == KIND_VLLM && a->replica_count == 2 && config->passthrough == b);
    assert_string_equal(a->settings[1].credential.api_key, "key");
    assert_span_equal(a->replicas[0]->url.path, "/v1");
    assert_span_equal(a->replicas[1]->url.path, "/api");
    assert_int_equal(b->apis, API_BIT(API_CHAT) | API_BIT(API_MESSAGES));
    assert_true(b->index == 1 && b->forward_auth && !b->stream_usage && b->header_count == 1);
    assert_string_equal(b->headers[0].value, "blue");
    assert_string_equal(b->forward_headers[0], "x-trace");
    const double price[] = {2, 0.5, 2, 2, 8};
    assert_memory_equal(&config_model(config, SPAN("one"))->price, &price, sizeof price);
    const struct budget *w = budget_of(config, "w");
    assert_true(w->model_count == 2 && w->models[0]->context_tokens == 100);
    assert_true(w->max_ttft_ms == 1 && w->max_tpot_ms == 2 && w->max_first_answer_ms == 3);
    assert_true(w->max_total_ms == 4 && w->max_stall_ms == 5 && w->max_input_tokens == 6);
    assert_true(w->max_output_tokens == 7 && w->thinking.max_tokens == 8);
    assert_true(w->thinking.effort == EFFORT_LOW && w->on_late == LATE_FAIL);
    assert_int_equal(w->on_deadline, DEADLINE_TRUNCATE);
    assert_string_equal(w->instructions, "Be brief.\n");
    assert_true(w->class == CLASS_BACKGROUND && w->max_attempt_ms == 11 && w->max_retries == 0);
    assert_true(w->backup_after_ms == BACKUP_OFF && w->error_budget == 0.005);
    assert_true(w->stream_upstream && w->resume && w->classify.timeout_ms == 500);
    assert_true(w->classify.model == config->models &&
                w->fallback_reply.notify == config->webhooks);
    assert_string_equal(budget_message(w, SPAN("waiting")), "잠시만요");
    assert_string_equal(budget_message(w, SPAN("answer_rejected")), "No.");
    assert_non_null(w->accept);
    assert_null(budget_message(w, SPAN("done")));
    assert_span_equal(config->webhooks->signing_key, "hi");
    assert_span_equal(config->webhooks->final_slashes, "//");
    assert_true(config->retry_budget.share == 0 && config->retry_budget.per_second == 0.5);
    const struct rule *rules = config->default_workflow->rules;
    assert_string_equal(rules[0].name, "rule-1");
    assert_true(rules[0].set.values.max_cost_usd == 0.25 &&
                rules[0].set.values.backup_after_ms == 0);
    assert_true(rules[1].when.error_budget_spent_over == 1.5);
    const struct budget *merged = &config->default_workflow->budget;
    assert_true(merged->max_total_ms == 9 && merged->max_tpot_ms == 10);
    assert_true(merged->max_stall_ms == 5 && merged->max_ttft_ms == NONE);
    assert_int_equal(budget_of(config, "고객 응대")->max_total_ms, 600000);
    assert_true(config->workflow_count == 3 && !config_workflow(config, SPAN("W")));
    assert_null(config_model(config, SPAN_NONE));
    config_release(config);
}

static void kinds_and_base_paths(void **state) {
    (void)state;
    struct config *config = parse("upstreams:\n"
                                  "  a: {url: 'http://X.OpenAI.azure.com?api-version=1'}\n"
                                  "  b: {url: http://api.anthropic.com}\n"
                                  "  c: {url: http://api.openai.com, kind: generic}\n");
    assert_int_equal(config->upstreams[0].kind, KIND_AZURE);
    assert_span_equal(config->upstreams[0].replicas[0]->url.path, "/openai/v1");
    assert_span_equal(config->upstreams[0].replicas[0]->url.query, "api-version=1");
    assert_int_equal(config->upstreams[1].apis, API_BIT(API_MESSAGES));
    assert_int_equal(config->upstreams[2].kind, KIND_GENERIC);
    config_release(config);
}

static void flags_win_and_are_literal(void **state) {
    (void)state;
    struct config_flags flags = {"etc/p.yaml", "http://127.0.0.1:9", "localhost:7", "${d}",
                                 .workers = 2};
    struct config *config =
        parse_with(SPAN("listen: 0.0.0.0:1\ndata_dir: ${UNSET}\nmodels: {m: }"), &flags);
    assert_true(config->listen_port == 7 && config->workers == 2 && !config->any_workflow);
    assert_string_equal(config->data_dir, "${d}");
    assert_string_equal(config->passthrough->name, "upstream");
    assert_true(config->models->upstream->forward_auth);
    config_release(config);
}

static void variables(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {BUDGET("instructions: ${TRICKY}"), "a}, b: [*c] #${UNSET}\n\"'"},
        {BUDGET("instructions: a${N}b${N}, max_ttft_ms: ${N}"), "a42b42"},
        {BUDGET("instructions: '${N} $${N} $5 {x} $${'") "# ${UNSET}", "42 ${N} $5 {x} ${"},
        {BUDGET("instructions: $${UNSET}"), "${UNSET}"},
        {"{\"upstreams\":{\"u\":{\"url\":\"http://h\"}},\n\t\"workflows\":{\"w\":\n"
         "\t\t{\"instructions\":\"${N}\\/\\ud83d\\ude00\\\\ud83d\\\\ude00\"}}}",
         "42/😀\\ud83d\\ude00"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct config *config = parse(rows[i][0]);
        assert_string_equal(budget_of(config, "w")->instructions, rows[i][1]);
        config_release(config);
    }
}

static void errors(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {"", "p.yaml:1: the file defines no upstreams"},
        {"- a", "expected a map"},
        {BUDGET("max_ttf_ms: 1"),
         "etc/p.yaml:3: workflows.w: unknown key \"max_ttf_ms\"; did you mean \"max_ttft_ms\"?"},
        {BUDGET("models: [fast], run: {max_cost_usd: 1}"), "needs a price for model \"fast\""},
        {BUDGET("job: {set: {models: [fast], max_cost_usd: 1}}"),
         "with job.set, max_cost_usd needs"},
        {BUDGET("job: {set: {class: realtime}}"), "a job cannot set this key"},
        {BUDGET("asink: true"), "did you mean \"async\""},
        {BUDGET("accept: {json: true,\n not_regex: (}"), ":4: workflows.w.accept.not_regex: "},
        {BUDGET("accept: {\nschema: {tpye: object}}"), ":4: workflows.w.accept.schema: "},
        {BUDGET("accept: {schema: {\nminimum: .5}}"), ":4: workflows.w.accept.schema: write .5 as"},
        {BUDGET("accept: {schema: {title: a, b}}"), "a value is missing"},
        {BUDGET("accept: {schema: order.json}"), "written in place"},
        {BUDGET("accept: {jsno: true}"), "did you mean \"json\"?"},
        {BUDGET("max_retries: 11"), "from 0 to 10"},
        {BUDGET("backup_after_ms: -1"), "expected auto, off or"},
        {BUDGET("error_budget: 0.01"), "a share with a percent sign, from above 0% to 100%"},
        {BUDGET("error_budget: 0%"), "above 0%"},
        {BUDGET("classify: {timeout_ms: 5}"), "\"model\" is missing"},
        {MIXED("classify: {model: e}"), "does not serve it in chat"},
        {BUDGET("fallback_reply: {text: a, notify: desk}"), "unknown webhook \"desk\""},
        {BUDGET("messages: {retyring: a}"), "did you mean \"retrying\"?"},
        {BUDGET("messages: {sleeping: a}"), "expected queued, waiting"},
        {BUDGET("messages: {waiting: Hold on, please}"), "quote a message"},
        {RULES("{when: {risk: low}}"), ":3: workflows.w.rules.1: the key \"set\" is missing"},
        {RULES("{set: {resume: true}}"), "\"when\" is missing"},
        {RULES("~"), "needs \"when\""},
        {RULES("{when: {}, set: {resume: true}}"), "at least one condition"},
        {RULES("{when: , set: {resume: true}}"), "\"when\" is missing"},
        {RULES("{when: {risk: low}, set: }"), "at least one of"},
        {RULES("{when: {risk: []}, set: {resume: true}}"), "cannot be empty"},
        {RULES("{when: {risk: low}, set: {rules: []}}"), "unknown key \"rules\""},
        {RULES("{when: {weather: 1}, set: {resume: true}}"), "unknown key"},
        {RULES("{when: {error_budget_spent_over: 1%}, set: {resume: true}}"),
         "rules.1.when: error_budget_spent_over needs"},
        {RULES("{name: 'a,b', when: {risk: low}, set: {resume: true}}"), "comma"},
        {RULES("&r {when: {risk: low}, set: {resume: true}}, {<<: *r, name: rule-1}"),
         "rule 1 is named \"rule-1\" too"},
        {HOOK("url: http://h"), "\"secret\" is missing"},
        {HOOK("url: http://h, secret: whsec_"), "expected base64"},
        {HOOK("url: http://h, secret: whsec_aGk=a"), "expected base64"},
        {HOOK("url: http://h, secret: whsec_abcde"), "expected base64"},
        {BUDGET("on_oversize: trim"), "expected reject or pack"},
        {MIXED("context: {summarize_with: e}"), "cannot summarize"},
        {BUDGET("on_deadline: trunc"), "did you mean \"truncate\"?"},
        {BUDGET("models: [fsat]"),
         "workflows.w.models: unknown model \"fsat\"; did you mean \"fast\"?"},
        {BUDGET("models: [fast, fast]"), "entry 2 repeats entry 1"},
        {BUDGET("max_ttft_ms: 2s"), "whole number of milliseconds"},
        {BUDGET("max_ttft_ms: 12.000"), "whole number"},
        {BUDGET("max_ttft_ms: 0"), "from 1 to"},
        {BUDGET("max_ttft_ms: 99999999999999999999"), "from 1 to"},
        {BUDGET("max_ttft_ms: [1]"), "not a list"},
        {BUDGET("max_ttft_ms: "), "the value is missing"},
        {BUDGET("thinking: low"), "thinking: expected a map"},
        {BUDGET("instructions: \"a\\0\""), "NUL"},
        {UPSTREAM "workers: 1\r\nworkers: 2", ":3: repeated key \"workers\" (first on line 2)"},
        {UPSTREAM "limits: {body: 100000}", "a size with a unit, from 256B to 1GiB"},
        {UPSTREAM "retention: {traces: 7}", "a duration with a unit"},
        {UPSTREAM "models: {m: {price: {output: 1}}}", "price: the key \"input\" is missing"},
        {UPSTREAM "models: {m: {price: {input: -1}}}", "from 0 to"},
        {UPSTREAM "models: {\"a\\nb\": }", "control character"},
        {UPSTREAM "models: {${N}: }", "not in names"},
        {UPSTREAM "listen: 0.0.0.0:80", ":2: listen: 0.0.0.0:80 is not a loopback address"},
        {UPSTREAM "listen: 4100", "HOST:PORT"},
        {UPSTREAM "data_dir: ~/d", "${HOME}"},
        {UPSTREAM "tls: {cert: c}", "\"key\" is missing"},
        {UPSTREAM "tls: {cert: c.pem, key: k.pem}", "etc/c.pem"},
        {UPSTREAM "cors: {origins: '*'}", "wildcard"},
        {UPSTREAM "cors: {origins: 'https://a/b'}", "no path"},
        {UPSTREAM "---\nworkers: 1", ":2: a second YAML document"},
        {UPSTREAM "limits:\n\tbody: 1MiB", ":3: YAML does not allow a tab"},
        {UPSTREAM "# caf\xE9", ":2: this is not UTF-8"},
        {"```yaml\n" UPSTREAM "```", ":1: this is a Markdown fence"},
        {"workers:\u00A0 1\n" UPSTREAM, "plain space"},
        {UPSTREAM "limits:\n  body:\u00A0 1MiB", "plain space"},
        {UPSTREAM "limits:\n\u3000body: 1MiB", "plain space"},
        {UPSTREAM "limits: !include x", "tags"},
        {UPSTREAM "limits: &a {<<: *a}", "unknown alias"},
        {UPSTREAM "limits: {<<: 1}", "<< takes a map"},
        {UPSTREAM "[a]: 1", "a key must be text"},
        {"upstreams:\n  u:\n", ":2: upstreams.u: the key \"url\" is missing"},
        {"upstreams:\n  url: http://h", "indent it under"},
        {"upstreams: {u: {url: []}}", "cannot be empty"},
        {"upstreams: {u: {url: http://h/v1/chat/completions/}}", "leave out the /chat/completions"},
        {"upstreams: {u: {url: [http://api.openai.com, http://h]}}", "different kinds"},
        {"upstreams: {u: {url: https://127.0.0.1, ca_file: ca.pem}}", "etc/ca.pem"},
        {"upstreams: {a: {url: http://a}, b: {url: http://b}}\nmodels: {m: }",
         "\"upstream\" is missing"},
        {WITH("api_key: ${UNSET}"), "u.api_key: the environment variable ${UNSET} is not set"},
        {WITH("api_key: ${TRICKI}"), "did you mean ${TRICKY}?"},
        {WITH("api_key: ${EMPTY}"), "${EMPTY} is empty"},
        {WITH("api_key: ${N:-x}"), "no default"},
        {WITH("api_key: k, forward_auth: true"), "keep one"},
        {WITH("api_key: k, headers: {Authorization: x}"), "api_key sends"},
        {WITH("forward_headers: a, headers: {A: x}"), "forward_headers sends"},
        {WITH("headers: {Content-Length: 1}"), "belongs to the connection"},
        {WITH("headers: {a: 1, A: 2}"), "repeated header"},
        {WITH("forward_headers: [Host]"), "belongs to the connection"},
        {WITH("forward_headers: [Cookie]"), "credential"},
        {WITH("forward_headers: [X-Api-Key]"), "credential"},
        {WITH("forward_headers: [X-Pacer-Tenant]"), "never go upstream"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct error error = api_error(span_of(rows[i][0]));
        assert_contains(error.message, rows[i][1]);
    }
}

static void errors_keep_secrets(void **state) {
    (void)state;
    static const char *const rows[] = {
        WITH("api_key:hunter2"),
        WITH("api_key=hunter2"),
        WITH("api_key: a,hunter2"),
        WITH("api_key: [hunter2]"),
        WITH("api_key: *hunter2"),
        WITH("api_key: !hunter2 a"),
        WITH("api_key: \"hunter2\\r\\nx: y\""),
        WITH("api_key: Bearer hunter2"),
        WITH("api_key: “hunter2”"),
        WITH("api_key: '${hunter2'"),
        WITH("forward_auth: hunter2"),
        WITH("kind: ${SECRET}"),
        WITH("connect_timeout_ms: ${SECRET}"),
        WITH("headers: {a: \"hunter2\\nb\"}"),
        WITH("headers: {a: b,hunter2}"),
        WITH("headers: {a:hunter2}"),
        WITH("headers: ['a: hunter2']"),
        WITH("forward_headers: ['a: hunter2']"),
        "upstreams: {u: 'http://h?key=hunter2'}",
        "upstreams: {'http://h?key=hunter2': }",
        "upstreams: {u: {url: 'h?key=hunter2'}}",
        "upstreams: {u: {url: 'http://h/messages?key=hunter2'}}",
        "upstreams: {u: {url: 'http://me:hunter2@h'}}",
        HOOK("url: http://h, secret: whsec_hunter2!"),
        HOOK("url: 'http://me:hunter2@h', secret: s"),
        HOOK("url: h/hunter2, secret: s"),
        HOOK("http://h/hunter2"),
        UPSTREAM "webhooks: {http://h/hunter2: }",
        UPSTREAM "webhooks: {h: http://h/hunter2}",
        BUDGET("fallback_reply: {text: a, notify: http://h/hunter2}"),
        UPSTREAM "passthrough: http://h?key=hunter2",
        UPSTREAM "tls: {cert: c, key: '-----BEGIN hunter2'}",
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct error error = api_error(span_of(rows[i]));
        if (strstr(error.message, "hunter2"))
            fail_msg("%s", error.message);
    }
}

static bool accepts(const struct accept *accept, const char *answer) {
    struct buf reply = buf_with_limit(KIB);
    buf_add_text(&reply, "{\"choices\":[{\"finish_reason\":\"stop\",\"message\":{\"content\":");
    jwrite_string(&reply, span_of(answer));
    buf_add_text(&reply, "}}]}");
    struct jdoc doc = {.max_depth = 8};
    const struct jnode *root = jdoc_scan(&doc, buf_span(&reply));
    struct error why;
    bool passed = accept_check(accept, API_CHAT, root, root, &why);
    jdoc_free(&doc);
    buf_free(&reply);
    return passed;
}

static void a_schema_keeps_its_types(void **state) {
    (void)state;
    struct config *config =
        parse(BUDGET("accept: {schema: {enum: [1, '2', !!str 3, 9007199254740993, True, 'false', "
                     "null, no, '', ${N}, 1.2.3, {a\": [0.5]}]}}"));
    static const char *const rows[][2] = {
        {"1", "\"1\""},       {"\"2\"", "2"},
        {"\"3\"", "3"},       {"9007199254740993", "9007199254740992"},
        {"true", "\"True\""}, {"\"false\"", "false"},
        {"null", "\"null\""}, {"\"no\"", "false"},
        {"\"\"", "0"},        {"42", "\"42\""},
        {"\"1.2.3\"", "1.2"}, {"{\"a\\\"\":[0.5]}", "{}"}};
    for (size_t i = 0; i < COUNT(rows); i++) {
        const struct accept *accept = budget_of(config, "w")->accept;
        if (!accepts(accept, rows[i][0]) || accepts(accept, rows[i][1]))
            fail_msg("it should take %s, and not %s", rows[i][0], rows[i][1]);
    }
    config_release(config);
    config = parse(BUDGET("accept: {json: false}"));
    assert_null(budget_of(config, "w")->accept);
    config_release(config);
}

static void money_limits_need_prices(void **state) {
    (void)state;
#define LIMIT_IF(when) "{when: {" when "}, set: {max_cost_usd: 1}},"
#define BARE_IF(when) "{when: {" when "}, set: {models: bare}},"
    static const char *const rows[][2] = {
        {PRICED("max_cost_usd: 1, models: paid"), NULL},
        {PRICED("max_cost_usd: 1, models: [paid, bare]"),
         ":3: workflows.w: max_cost_usd needs a price for model \"bare\""},
        {PRICED("max_cost_usd: 1, models: paid, context: {summarize_with: bare}"),
         "summarize_with"},
        {PRICED("max_cost_usd: 1, models: paid, classify: {model: bare}"), "classify model"},
        {PRICED("max_cost_usd: 1"), "needs \"models\""},
        {MIXED("max_cost_usd: 1"), NULL},
        {"upstreams: {a: {url: http://a}, b: {url: http://b}}\nmodels: {m: {upstream: "
         "a}}\nworkflows: {w: {max_cost_usd: 1}}",
         "any model, so"},
        {PRICED("max_cost_usd: 1, models: paid, rules: [" BARE_IF("risk: low") "]"), "rules.1.set"},
        {PRICED("max_cost_usd: 1, models: paid, rules: {when: {risk: low}, set: {models: null}}"),
         "needs \"models\""},
        {PRICED("max_cost_usd: 1, models: paid, rules: {when: {risk: low}, set: {models: bare, "
                "max_cost_usd: null}}"),
         NULL},
        {PRICED("models: bare, rules: [" LIMIT_IF("risk: low") "]"), "\"bare\""},
        {PRICED("models: paid, rules: [" LIMIT_IF("risk: low") BARE_IF("tier: t") "]"),
         "together with rule \"rule-1\""},
        {PRICED("models: paid, rules: [" BARE_IF("tier: [s, t]") LIMIT_IF("tier: t") "]"),
         "together with"},
        {PRICED("models: paid, rules: [" BARE_IF("tier: s") LIMIT_IF("tier: t") "]"), NULL},
        {PRICED("models: paid, rules: [" LIMIT_IF("risk: low") BARE_IF("risk: high") "]"), NULL},
        {PRICED("models: paid, rules: [" LIMIT_IF("has_tools: no") BARE_IF("has_tools: yes") "]"),
         NULL},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        if (!rows[i][1]) {
            config_release(parse(rows[i][0]));
            continue;
        }
        struct error error = api_error(span_of(rows[i][0]));
        assert_contains(error.message, rows[i][1]);
    }
}

static void expect_refusal(struct buf *text, const char *part) {
    assert_false(text->failed);
    struct error error = api_error(buf_span(text));
    assert_contains(error.message, part);
    buf_free(text);
}

static void documents_are_bounded(void **state) {
    (void)state;
    struct buf text = buf_with_limit(4 * MIB);
    buf_add_text(&text, "a0: &a0 {k: v}\n");
    for (int i = 1; i < 60; i++)
        buf_printf(&text, "a%d: &a%d {<<: [*a%d, *a%d]}\n", i, i, i - 1, i - 1);
    expect_refusal(&text, "too large");
    buf_printf(&text, "- &long '%1000000s'\n", "1");
    for (int i = 0; i < 100; i++)
        buf_add_text(&text, "- *long\n");
    expect_refusal(&text, "too large");
    for (int i = 0; i < 100000; i++)
        buf_add_char(&text, '[');
    expect_refusal(&text, "nested more than");
    buf_add_text(&text, UPSTREAM "models:\n");
    for (int i = 0; i < 5000; i++)
        buf_printf(&text, "  m%d:\n", i);
    expect_refusal(&text, "at most 4096");
}

static void finds_each_of_many_names(void **state) {
    (void)state;
    struct buf text = buf_with_limit(MIB);
    buf_add_text(&text, UPSTREAM "models:\n");
    for (int i = 0; i < 4096; i++)
        buf_printf(&text, "  m%d:\n", i);
    struct config *config = parse(buf_text(&text));
    for (int i = 0; i < 8192; i++) {
        buf_clear(&text);
        buf_printf(&text, "m%d", i);
        assert_ptr_equal(config_model(config, buf_span(&text)),
                         i < 4096 ? &config->models[i] : NULL);
    }
    buf_free(&text);
    config_release(config);
}

static void collect(void *messages, const char *message) {
    buf_printf(messages, "%s\n", message);
}

/* The sanitizers judge memory; the assertion, that every refusal has a place. */
static void damaged_files_load_or_say_where(void **state) {
    (void)state;
    static const char noise[] = "{}[]:,&*<$'\"\\#!|~- \t\n0\xFF";
    struct random random = {1};
    for (int round = 0; round < 3000; round++) {
        char text[sizeof full];
        memcpy(text, full, sizeof full);
        for (int i = 0; i <= round % 3; i++)
            text[random_below(&random, sizeof full - 1)] =
                noise[random_below(&random, sizeof noise)];
        struct error error;
        struct config *config = config_parse((struct span){text, sizeof full - 1}, &in_etc, &error);
        if (!config && !span_starts(span_of(error.message), "etc/p.yaml:"))
            fail_msg("%s", error.message);
        config_release(config);
    }
}

static void warnings(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {BUDGET("max_ttft_ms: 100, max_tpot_ms: 10, max_output_tokens: 91, max_total_ms: 1000"),
         NULL},
        {BUDGET("max_ttft_ms: 100, max_tpot_ms: 10, max_output_tokens: 92, max_total_ms: 1000"),
         "100 + 91 * 10 = 1010 ms"},
        {BUDGET("max_tpot_ms: 604800000, max_output_tokens: 1000000000"), "cannot hold"},
        {BUDGET("max_ttft_ms: 2, max_total_ms: 1"), "max_ttft_ms (2) is beyond"},
        {BUDGET("max_ttft_ms: 2, max_first_answer_ms: 1"), "below max_ttft_ms"},
        {BUDGET("on_late: fail"), "no effect without max_ttft_ms"},
        {BUDGET("thinking: {max_tokens: 2000}, max_output_tokens: 2000"), "can use up"},
        {BUDGET("thinking: {max_tokens: 2000}, max_output_tokens: 3000"), NULL},
        {BUDGET("thinking: {effort: high}, max_output_tokens: 200"), "can use up"},
        {BUDGET("thinking: {effort: none}, max_output_tokens: 200"), NULL},
        {BUDGET("thinking: {max_tokens: 1023}"), "minimum of 1024"},
        {BUDGET("max_output_tokens: 15"), "minimum of 16"},
        {WITH("routes: chat") "workflows: {w: {max_output_tokens: 5}}", NULL},
        {UPSTREAM "models: {m: {context_tokens: 199}}\n"
                  "workflows: {w: {models: m, max_input_tokens: 100, max_output_tokens: 100}}",
         "context_tokens (199)"},
        {MIXED("models: [o, a]"), NULL},
        {MIXED("models: [o, e]"), "/v1/chat/completions cannot reach model \"e\""},
        {MIXED("models: [a, o]"), NULL},
        {PRICED(
             "models: paid, max_input_tokens: 1000, max_output_tokens: 100, max_cost_usd: 0.0028"),
         NULL},
        {PRICED(
             "models: paid, max_input_tokens: 1000, max_output_tokens: 101, max_cost_usd: 0.0028"),
         "cost 0.002808 USD"},
        {BUDGET("max_attempt_ms: 2, max_total_ms: 1"), "max_attempt_ms (2) is beyond"},
        {BUDGET("backup_after_ms: 5, max_attempt_ms: 5"), "ends after 5 ms"},
        {BUDGET("backup_after_ms: 5, class: background"), "never hedged"},
        {UPSTREAM "alerts: {name: a, metric: cut_rate, above: 5}", "write 5% if"},
        {BUDGET("classify: {model: fast}"), "no rule has a difficulty"},
        {BUDGET("classify: {model: fast}, max_ttft_ms: 500"), "can use up max_ttft_ms"},
        {RULES("{when: {difficulty: low}, set: {classify: {model: fast}}}"), "depends on the"},
        {RULES("{when: {failure_rate_over: 100%}, set: {resume: true}}"), "never hold"},
        {RULES("{name: r, when: {risk: low}, set: {on_late: fail}}"),
         "workflow \"w\", under rule \"r\": on_late"},
        {HOOK("url: http://desk.test/x, format: slack"), "plain http to desk.test;"},
        {"upstreams: {a: {url: http://a}, b: {url: http://b}}", "no call can be served"},
        {"upstreams: {u: {url: http://gpu.test, api_key: k}}", "plain http to gpu.test"},
        {WITH("api_key: k"), NULL},
        {WITH("ca_file: ca.pem"), "ca_file has no effect"},
        {UPSTREAM CHAT_AND_BULK, "\"bulk\" is not held back for \"chat\""},
        {UPSTREAM "workflows: {bulk: {class: background}}", NULL},
        {WITH("kind: llamacpp") CHAT_AND_BULK, NULL},
        {WITH("concurrency: 4") CHAT_AND_BULK, NULL},
        {WITH("provider: openai") CHAT_AND_BULK, NULL},
        {"upstreams: {u: {url: https://api.test}}\n" CHAT_AND_BULK, NULL},
        {"upstreams: {a: {url: http://a}, b: {url: http://b}}\n"
         "models: {x: {upstream: a}, y: {upstream: b}}\n"
         "workflows: {chat: {models: x}, bulk: {class: background, models: y}}",
         NULL},
        {UPSTREAM "models: {m: {price: {input: 1}}}", "no output"},
        {UPSTREAM "limits: {held_bodies: 1MiB}", "held_bodies"},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct buf messages = buf_with_limit(MIB);
        struct config *config = parse(rows[i][0]);
        config_warnings(config, collect, &messages);
        if (rows[i][1])
            assert_contains(buf_text(&messages), rows[i][1]);
        else
            assert_string_equal(buf_text(&messages), "");
        config_release(config);
        buf_free(&messages);
    }
}

static void a_rule_does_not_repeat_its_workflows_warnings(void **state) {
    (void)state;
    struct buf messages = buf_with_limit(MIB);
    struct config *config =
        parse(BUDGET("on_late: fail, rules: {when: {risk: low}, set: {resume: true}}"));
    config_warnings(config, collect, &messages);
    assert_string_equal(buf_text(&messages),
                        "workflow \"w\": on_late: fail has no effect without max_ttft_ms\n");
    config_release(config);
    buf_free(&messages);
}

static void copying_every_budget_key_copies_the_budget(void **state) {
    (void)state;
    struct config *config = parse(full);
    const struct budget *from = budget_of(config, "w");
    unsigned char copy[sizeof *from] = {0};
    for (size_t i = 0; i < budget_section.key_count; i++) {
        const struct key *key = &budget_section.keys[i];
        memcpy(copy + key->offset, (const char *)from + key->offset, key->size);
    }
    assert_memory_equal(copy, from, sizeof copy);
    config_release(config);
}

int main(void) {
    setenv("LINE", "key\r\n", 1);
    setenv("N", "42", 1);
    setenv("EMPTY", "", 1);
    setenv("SECRET", "hunter2", 1);
    setenv("TRICKY", "a}, b: [*c] #${UNSET}\n\"'", 1);
    unsetenv("UNSET");
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(defaults),
        cmocka_unit_test(every_field),
        cmocka_unit_test(kinds_and_base_paths),
        cmocka_unit_test(flags_win_and_are_literal),
        cmocka_unit_test(variables),
        cmocka_unit_test(errors),
        cmocka_unit_test(errors_keep_secrets),
        cmocka_unit_test(documents_are_bounded),
        cmocka_unit_test(finds_each_of_many_names),
        cmocka_unit_test(damaged_files_load_or_say_where),
        cmocka_unit_test(a_schema_keeps_its_types),
        cmocka_unit_test(money_limits_need_prices),
        cmocka_unit_test(warnings),
        cmocka_unit_test(a_rule_does_not_repeat_its_workflows_warnings),
        cmocka_unit_test(copying_every_budget_key_copies_the_budget),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
