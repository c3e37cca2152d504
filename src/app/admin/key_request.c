#include "app/admin/key_request.h"

#include "app/admin/query.h"
#include "lib/base/moment.h"
#include "lib/base/text.h"
#include "lib/base/units.h"
#include "services/store/schema.h"

enum { WORKFLOWS_MAX = 64 };
#define USUAL_OVERLAP_US US_PER_DAY
#define YEAR_10000_US INT64_C(253402300800000000) /* Unix milliseconds, as seconds, are past it */

/* In the order of their bits. */
static const char *const role_names[] = {"admin", "approver", "manage"};

/* NULL if it is missing or null. */
static json_t *member(const struct manage_handler *m, const char *name) {
    json_t *value = json_object_get(m->handler.json, name);
    return json_is_null(value) ? NULL : value;
}

static bool read_name(struct manage_handler *m, const char *name, struct span *text) {
    *text = arena_copy(&m->handler.arena, span_of(json_string_value(member(m, name))));
    return text_is_identifier(*text) ||
           REFUSE(m, CODE_INVALID_REQUEST,
                  "%s must be text of 1 to %d bytes, without control characters.", name,
                  IDENTIFIER_MAX);
}

/* A number of seconds, which may be in quotes. */
static bool read_seconds(const json_t *value, int64_t *us) {
    double seconds = json_number_value(value);
    if (!json_is_number(value) && !span_to_double(span_of(json_string_value(value)), &seconds))
        return false;
    *us = seconds >= 0 ? (int64_t)(MIN(seconds, 1e12) * 1e6) : NONE;
    return seconds >= 0;
}

static bool read_duration(const json_t *value, int64_t *us) {
    int64_t ms = 0;
    bool is_read = units_parse_duration(span_of(json_string_value(value)), &ms);
    *us = ms * 1000;
    return is_read;
}

static bool read_expiry(struct manage_handler *m, int64_t *expires_us) {
    const json_t *value = member(m, "expires");
    struct span text = span_of(json_string_value(value));
    int64_t now_us = clock_unix_us();
    *expires_us = 0;
    if (!value || span_is(text, "never"))
        return true;
    if (read_duration(value, expires_us))
        *expires_us += now_us;
    else if (!read_seconds(value, expires_us) && !moment_parse(text, now_us, expires_us))
        *expires_us = 0;
    return (*expires_us > now_us && *expires_us < YEAR_10000_US) ||
           REFUSE(m, CODE_INVALID_REQUEST,
                  "expires must be in the future: a duration such as \"90d\", a time such as "
                  "\"2030-01-31T00:00:00Z\", or Unix seconds. Null means never.");
}

static bool check_workflow(struct manage_handler *m, struct span name, size_t count) {
    if (!name.at || (span_is(name, ALL_WORKFLOWS) && count > 1))
        return REFUSE(m, CODE_INVALID_REQUEST,
                      "workflows must list 1 to %d names, or be [\"" ALL_WORKFLOWS "\"] for all.",
                      WORKFLOWS_MAX);
    return span_is(name, ALL_WORKFLOWS) || config_workflow(m->handler.config, name) ||
           REFUSE(m, CODE_UNKNOWN_WORKFLOW, "There is no workflow \"%.*s\".",
                  SPAN_ARG(text_clip(name, IDENTIFIER_MAX)));
}

static bool read_workflows(struct manage_handler *m, struct span *workflows) {
    const json_t *list = member(m, "workflows");
    size_t count = json_array_size(list);
    if (!list)
        return true;
    bool is_good = (count && count <= WORKFLOWS_MAX) || check_workflow(m, SPAN_NONE, count);
    struct buf names = buf_with_limit((size_t)WORKFLOWS_MAX * (IDENTIFIER_MAX + 1));
    for (size_t i = 0; is_good && i < count; i++) {
        struct span name = span_of(json_string_value(json_array_get(list, i)));
        is_good = check_workflow(m, name, count);
        buf_printf(&names, "%s%.*s", i ? "\n" : "", SPAN_ARG(span_head(name, IDENTIFIER_MAX)));
    }
    *workflows = arena_copy(&m->handler.arena, buf_span(&names));
    m->handler.arena.failed |= names.failed;
    buf_free(&names);
    return is_good;
}

static bool read_roles(struct manage_handler *m, struct key_row *key) {
    for (size_t i = 0; i < COUNT(role_names); i++) {
        const json_t *value = member(m, role_names[i]);
        if (value && !json_is_boolean(value))
            return REFUSE(m, CODE_INVALID_REQUEST, "%s must be true or false.", role_names[i]);
        key->roles |= json_is_true(value) << i;
    }
    return true;
}

bool key_request_read_new(struct manage_handler *m, struct key_row *key) {
    static const char *const names[] = {"name",  "tenant",   "workflows", "expires",
                                        "admin", "approver", "manage"};
    if (!query_read_body(&m->handler, names, COUNT(names)) || !read_name(m, "name", &key->name) ||
        (member(m, "tenant") && !read_name(m, "tenant", &key->tenant)) ||
        !manage_choose_tenant(m, key->tenant))
        return false;
    key->tenant = m->tenant;
    if (!read_workflows(m, &key->workflows) || !read_expiry(m, &key->expires_us) ||
        !read_roles(m, key) || !key_request_may_issue(m, key))
        return false;
    return !(key->tenant.at && key->roles & ROLE_ADMIN) ||
           REFUSE(m, CODE_INVALID_REQUEST,
                  "An admin reads all tenants' data, so a tenant's key cannot be one.");
}

bool key_request_read_rotation(struct manage_handler *m, struct rotation *rotation) {
    static const char *const names[] = {"overlap", "expires"};
    *rotation = (struct rotation){USUAL_OVERLAP_US, NONE};
    if (!query_read_body(&m->handler, names, COUNT(names)))
        return false;
    const json_t *overlap = member(m, "overlap");
    if (overlap && !read_duration(overlap, &rotation->overlap_us) &&
        !read_seconds(overlap, &rotation->overlap_us))
        return REFUSE(m, CODE_INVALID_REQUEST,
                      "overlap must be a duration such as \"1h\", or a number of seconds.");
    return !json_object_get(m->handler.json, "expires") || read_expiry(m, &rotation->expires_us);
}

static bool has_workflow(const struct handler *h, struct span name) {
    for (size_t i = 0; i < h->key->workflow_count; i++)
        if (span_is(name, h->key->workflows[i]->name))
            return true;
    const struct workflow *workflow = config_workflow(h->config, name);
    return workflow && access_key_allows(h->key, workflow);
}

static bool covers_workflows(const struct handler *h, struct span names) {
    if (!h->key->workflow_count && !h->key->names_no_model)
        return true;
    if (!names.len) /* the other key is of the same tenant, and so has the same rule */
        return h->key->names_no_model;
    while (names.len) {
        struct span name = span_cut(&names, '\n');
        if (span_is(name, ALL_WORKFLOWS) || !has_workflow(h, name))
            return false;
    }
    return true;
}

bool key_request_covers(struct manage_handler *m, const struct key_row *key) {
    const struct access_key *own = m->handler.key;
    const bool has[] = {own->admin, own->approver, own->manage};
    for (size_t i = 0; i < COUNT(role_names); i++)
        if (key->roles >> i & 1 && !has[i])
            return REFUSE(m, CODE_FORBIDDEN,
                          "A key with %s: true is managed only by a key that has that too.",
                          role_names[i]);
    return covers_workflows(&m->handler, key->workflows) ||
           REFUSE(m, CODE_FORBIDDEN,
                  "This key manages only keys whose workflows are among those that it may call.");
}

/* Customers' keys must outlast the back end's, which is replaced from time to time. */
bool key_request_may_issue(struct manage_handler *m, const struct key_row *key) {
    const struct access_key *own = m->handler.key;
    bool is_customers = key->tenant.len && !own->tenant && !key->roles;
    bool outlasts = own->expires_us && (!key->expires_us || key->expires_us > own->expires_us);
    if (!key_request_covers(m, key))
        return false;
    if (!outlasts || is_customers)
        return true;
    char end[CLOCK_TEXT_SIZE];
    clock_format(own->expires_us, end);
    return REFUSE(m, CODE_FORBIDDEN,
                  "This key expires at %s, and cannot issue one like itself that lasts longer. Set "
                  "expires.",
                  end);
}
