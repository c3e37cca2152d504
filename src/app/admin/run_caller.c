/* Whom a request about a run speaks for. */
#include "app/admin/run_handler.h"
#include "lib/base/text.h"

static bool take_name(struct handler *h, int name, struct span value) {
    struct span *given = &((struct run_handler *)h)->given[name];
    if (!value.at || !text_is_identifier(value) || (given->at && !span_equal(*given, value)))
        return handler_refuse(h, CODE_INVALID_REQUEST, "Name one %s, as text of 1 to %d bytes.",
                              caller_names[name], IDENTIFIER_MAX);
    *given = arena_copy(&h->arena, value);
    return true;
}

static bool read_query(struct handler *h) {
    for (struct span rest = h->query; rest.len;) {
        struct span value = span_cut(&rest, '&');
        int name = span_index(span_cut(&value, '='), caller_names, WORKFLOW + 1);
        if (name == NONE)
            return handler_refuse(h, CODE_INVALID_REQUEST,
                                  "The query may have only tenant and workflow.");
        if (!take_name(h, name, query_decode(h, value, true)))
            return false;
    }
    return true;
}

static bool name_owner(struct run_handler *r, const struct access_key *key,
                       const struct span *given) {
    const struct config *config = r->handler.config;
    const struct workflow *workflow = config_workflow(config, given[WORKFLOW]);
    workflow = !workflow && config->any_workflow ? config->default_workflow : workflow;
    if (!workflow)
        return REFUSE(r, CODE_UNKNOWN_WORKFLOW, "There is no workflow \"%s\".", given[WORKFLOW].at);
    if (!access_key_allows(key, workflow))
        return REFUSE(r, CODE_FORBIDDEN, "This key may not use the workflow \"%s\".",
                      workflow->name);
    struct span tier = span_of(auth_plan(&r->handler.state->auth, r->tenant, SPAN_NONE).tier.name);
    if (given[TIER].at)
        tier = config->names_tiers ? span_of(config_tier(config, given[TIER])->name) : given[TIER];
    struct buf owner = buf_with_limit(RUN_RECORD_MAX);
    run_link_encode_owner(workflow, given[WORKFLOW], tier, given[USER], &owner);
    r->owner = arena_copy(&r->handler.arena, buf_span(&owner));
    r->handler.arena.failed |= owner.failed;
    buf_free(&owner);
    return true;
}

static bool read_names(struct run_handler *r) {
    const struct access_key *key = r->handler.key;
    struct span *given = r->given, own = span_of(key ? key->tenant : NULL);
    if (!query_read_caller(&r->handler, take_name) || !read_query(&r->handler))
        return false;
    if (own.at && (given[TIER].at || given[ROLE].at || given[RISK].at ||
                   (given[TENANT].at && !span_equal(given[TENANT], own))))
        return REFUSE(r, CODE_FORBIDDEN,
                      "This key speaks only for the tenant \"%s\", and cannot set a tier, role "
                      "or risk.",
                      own.at);
    r->limited_key = key && key->workflow_count ? key : NULL;
    r->is_bound = own.at != NULL;
    r->names_tenant = own.at || given[TENANT].at;
    r->tenant = own.at             ? arena_copy(&r->handler.arena, own)
                : given[TENANT].at ? given[TENANT]
                                   : SPAN("default");
    r->expires_us = END_OF_TIME_US;
    return !given[WORKFLOW].at || name_owner(r, key, given);
}

bool run_check_rate(struct run_handler *r, size_t parts) {
    struct runs *runs = r->handler.state->commons->runs;
    int64_t wait = r->is_bound ? runs_pace(runs, r->tenant, parts, clock_now()) : 0;
    r->handler.retry_after_s = wait / NS_PER_S + 1;
    return !wait || REFUSE(r, CODE_RATE_LIMITED,
                           "A key that is bound to a tenant may post %d spans, statuses or "
                           "verdicts a second. Send fewer.",
                           RUN_PARTS_PER_S);
}

static bool read_link(struct run_handler *r) {
    struct signed_link link = {.kind = RUN_LINK_KIND, .id = r->id};
    enum link_check check = handler_check_link(&r->handler, &link);
    if (check != LINK_GOOD)
        return REFUSE(r, CODE_UNAUTHORIZED, "This link %s. GET the run for a new events_url.",
                      check == LINK_EXPIRED ? "has expired" : "is not valid");
    r->tenant = link.tenant;
    r->expires_us = link.expires_s * 1000000;
    return true;
}

bool run_read_caller(struct run_handler *r) {
    struct handler *h = &r->handler;
    if (h->id.at && !(r->id = query_decode(h, h->id, false)).at)
        return REFUSE(r, CODE_INVALID_REQUEST,
                      "A run's id must be text of 1 to %d bytes, percent-encoded in the path.",
                      IDENTIFIER_MAX);
    return h->is_link ? read_link(r) : read_names(r);
}
