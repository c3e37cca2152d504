/* Whom a request about a run speaks for. */
#include "app/admin/query.h"
#include "app/admin/run_handler.h"
#include "lib/base/text.h"
#include "services/auth/signed_link.h"
#include "services/store/schema.h"

enum name { TENANT, WORKFLOW, TIER, USER, ROLE, RISK, NAME_COUNT };
/* Apps set a call's headers once for a client, so the later ones may come too, to no effect. */
static const char *const names[] = {"tenant", "workflow",   "tier",       "user",
                                    "role",   "risk",       "run",        "difficulty",
                                    "status", "elapsed-ms", "deadline-ms"};

static struct span decoded(struct run_visit *v, struct span encoded, bool in_query) {
    struct buf text = buf_with_limit(IDENTIFIER_MAX);
    bool is_name = query_decode_name(encoded, in_query, &text);
    struct span name = is_name ? arena_copy(&v->arena, buf_span(&text)) : SPAN_NONE;
    buf_free(&text);
    return name;
}

bool run_read_id(struct run_visit *v, struct span encoded) {
    return (v->id = decoded(v, encoded, false)).at ||
           RUN_REFUSE(v, CODE_INVALID_REQUEST,
                      "A run's id must be text of 1 to %d bytes, percent-encoded in the path.",
                      IDENTIFIER_MAX);
}

static bool give(struct run_visit *v, struct span *given, int name, struct span value) {
    if (!value.at || !text_is_identifier(value) ||
        (given[name].at && !span_equal(given[name], value)))
        return RUN_REFUSE(v, CODE_INVALID_REQUEST, "Name one %s, as text of 1 to %d bytes.",
                          names[name], IDENTIFIER_MAX);
    given[name] = arena_copy(&v->arena, value);
    return true;
}

static bool read_names(struct run_visit *v, struct span given[NAME_COUNT]) {
    const struct http_head *head = v->request->head;
    for (const struct http_header *h = head->headers; h < head->headers + head->header_count; h++) {
        if (!span_starts(h->name, "x-pacer-"))
            continue;
        int name = span_index(span_after(h->name, strlen("x-pacer-")), names, COUNT(names));
        if (name == NONE)
            return RUN_REFUSE(v, CODE_INVALID_REQUEST, "The header %.*s is unknown. Remove it.",
                              SPAN_ARG(span_head(h->name, 80)));
        if (name < NAME_COUNT && !give(v, given, name, h->value))
            return false;
    }
    for (struct span rest = v->request->query; rest.len;) {
        struct span value = span_cut(&rest, '&');
        int name = span_index(span_cut(&value, '='), names, WORKFLOW + 1);
        if (name == NONE)
            return RUN_REFUSE(v, CODE_INVALID_REQUEST,
                              "The query may have only tenant and workflow.");
        if (!give(v, given, name, decoded(v, value, true)))
            return false;
    }
    return true;
}

static bool name_owner(struct run_visit *v, const struct access_key *key,
                       const struct span *given) {
    const struct config *config = v->worker->state->config;
    const struct workflow *workflow = config_workflow(config, given[WORKFLOW]);
    workflow = !workflow && config->any_workflow ? config->default_workflow : workflow;
    if (!workflow)
        return RUN_REFUSE(v, CODE_UNKNOWN_WORKFLOW, "There is no workflow \"%s\".",
                          given[WORKFLOW].at);
    if (!access_key_allows(key, workflow))
        return RUN_REFUSE(v, CODE_FORBIDDEN, "This key may not use the workflow \"%s\".",
                          workflow->name);
    const struct tenant *tenant = config_tenant(config, v->tenant);
    struct span tier = span_of((tenant ? tenant->tier : config->default_tier)->name);
    if (given[TIER].at)
        tier = config->names_tiers ? span_of(config_tier(config, given[TIER])->name) : given[TIER];
    struct buf owner = buf_with_limit(RUN_RECORD_MAX);
    run_link_encode_owner(workflow, given[WORKFLOW], tier, given[USER], &owner);
    v->owner = arena_copy(&v->arena, buf_span(&owner));
    v->arena.failed |= owner.failed;
    buf_free(&owner);
    return true;
}

bool run_read_caller(struct run_visit *v, const struct access_key *key) {
    struct span given[NAME_COUNT] = {0}, own = span_of(key ? key->tenant : NULL);
    if (!read_names(v, given))
        return false;
    if (own.at && (given[TIER].at || given[ROLE].at || given[RISK].at ||
                   (given[TENANT].at && !span_equal(given[TENANT], own))))
        return RUN_REFUSE(v, CODE_FORBIDDEN,
                          "This key speaks only for the tenant \"%s\", and cannot set a tier, role "
                          "or risk.",
                          own.at);
    if (key && key->workflow_count) {
        v->key = key;
        v->config = config_hold(v->worker->state->config);
    }
    v->is_bound = own.at != NULL;
    v->names_tenant = own.at || given[TENANT].at;
    v->tenant = own.at             ? arena_copy(&v->arena, own)
                : given[TENANT].at ? given[TENANT]
                                   : SPAN("default");
    v->expires_us = END_OF_TIME_US;
    return !given[WORKFLOW].at || name_owner(v, key, given);
}

bool run_keep_pace(struct run_visit *v, size_t parts) {
    struct runs *runs = v->worker->state->commons->runs;
    int64_t wait = v->is_bound ? runs_pace(runs, v->tenant, parts, clock_now()) : 0;
    v->retry_after_s = wait / NS_PER_S + 1;
    return !wait || RUN_REFUSE(v, CODE_RATE_LIMITED,
                               "A key that is bound to a tenant may post %d spans, statuses or "
                               "verdicts a second. Send fewer.",
                               RUN_PARTS_PER_S);
}

bool run_read_link(struct run_visit *v) {
    char tenant[IDENTIFIER_MAX];
    struct signed_link link = {.kind = RUN_LINK_KIND, .id = v->id};
    struct span query = span_after(v->request->query, strlen("token="));
    enum link_check check =
        signed_link_check(commons_secret(v->worker->state->commons), span_cut(&query, '&'),
                          clock_unix_us() / 1000000, &link, tenant);
    if (check != LINK_GOOD)
        return RUN_REFUSE(v, CODE_UNAUTHORIZED, "This link %s. GET the run for a new events_url.",
                          check == LINK_EXPIRED ? "has expired" : "is not valid");
    v->tenant = arena_copy(&v->arena, link.tenant);
    v->expires_us = link.expires_s * 1000000;
    return true;
}
