#include "app/cli/manage.h"

#include <inttypes.h>
#include <stdlib.h>

#include "app/cli/table.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"

enum { PAGE_MAX = 1000, AUDIT_USUAL = 50 };
#define JSON_FLAGS (JSON_COMPACT | JSON_ENCODE_ANY | JSON_REAL_PRECISION(15))

void manager_run(struct manager *m, const struct manager_action *actions, size_t count) {
    const struct manager_action *action = actions;
    while (action < actions + count && !span_is(span_of(m->words.items[0]), action->name))
        action++;
    if (action == actions + count)
        command_refuse("name an action, such as list (see \"pacer %s --help\")", m->command);
    if (m->words.count - 1 < action->least || m->words.count - 1 > action->most)
        command_refuse("%s takes %s (see \"pacer %s --help\")", action->name,
                       action->operands ? action->operands : "only flags", m->command);
    manager_check_flag(m, "--limit", m->limit != NONE, "list|audit");
    m->out = buf_with_limit(GIB);
    client_open(&m->client, &m->settings);
    action->run(m);
    command_exit(command_output(&m->out, EXIT_OK));
}

void manager_check_flag(const struct manager *m, const char *flag, bool is_given,
                        const char *actions) {
    if (is_given && m->words.count && span_choice(span_of(m->words.items[0]), actions) == NONE)
        command_refuse("%s does not go with %s (see \"pacer %s --help\")", flag, m->words.items[0],
                       m->command);
}

json_t *manager_text(const char *text) {
    if (!text_is_utf8(span_of(text)))
        command_refuse("\"%s\" is not UTF-8", text);
    return json_string(text);
}

static json_t *ask(struct manager *m, const struct client_request *request) {
    struct client *client = &m->client;
    if (!client_ask(client, request))
        command_exit(command_fail(EXIT_FAILED, "%s", client->why.message));
    json_t *answer = json_loadb(buf_span(&client->body).at, client->body.len, 0, NULL);
    if (!json_is_object(answer))
        command_exit(command_fail(EXIT_FAILED, "the answer is not from pacer; check --url"));
    return answer;
}

json_t *manager_ask(struct manager *m, const char *method, const char *path, const char *suffix,
                    json_t *body) {
    struct buf whole = buf_with_limit(MIB);
    buf_add_text(&whole, path);
    if (suffix) {
        if (!*m->words.items[1])
            command_refuse("the name or ID is empty");
        buf_add_char(&whole, '/');
        text_add_percent_encoded(&whole, span_of(m->words.items[1]), URL_RESERVED);
        buf_add_text(&whole, suffix);
    }
    char *text = body ? json_dumps(body, JSON_FLAGS) : NULL;
    if (whole.failed || memory_lacked()) /* half a request could ask for something else */
        command_exit(command_fail(EXIT_FAILED, "out of memory"));
    json_t *answer =
        ask(m, &(struct client_request){method, buf_span(&whole), .body = span_of(text)});
    free(text);
    json_decref(body);
    buf_free(&whole);
    return answer;
}

static void add_json(struct buf *out, const json_t *value) {
    char *text = json_dumps(value, JSON_FLAGS);
    buf_add_text(out, text);
    out->failed |= !text;
    free(text);
}

/* An object reads as its members that are set, such as "a=1 b.c=2". */
static void add_words(struct buf *out, json_t *value, const char *prefix) {
    const char *name;
    json_t *part;
    size_t at;
    json_object_foreach(value, name, part) {
        char path[2 * IDENTIFIER_MAX];
        snprintf(path, sizeof path, "%s%s%s", prefix, name, json_is_object(part) ? "." : "=");
        if (json_is_null(part))
            continue;
        if (!json_is_object(part))
            buf_printf(out, "%s%s", out->len ? " " : "", path);
        add_words(out, part, path);
    }
    json_array_foreach(value, at, part) {
        buf_add_text(out, at ? "," : "");
        add_words(out, part, prefix);
    }
    if (json_is_string(value))
        buf_add_text(out, json_string_value(value));
    else if (json_is_number(value) || json_is_boolean(value))
        add_json(out, value);
}

static void add_cell(struct table *table, json_t *value) {
    struct buf words = buf_with_limit(MIB);
    add_words(&words, value, "");
    table_span(table, words.len ? buf_span(&words) : SPAN("-"));
    buf_free(&words);
}

static void add_row(struct table *table, const json_t *item, const char *titles) {
    for (struct span rest = span_of(titles); rest.len;) {
        struct span name = span_after(span_cut(&rest, '|'), 1);
        add_cell(table, json_object_getn(item, name.at, name.len));
    }
}

static void add_parameter(struct buf *query, const char *name, const char *value) {
    if (!value)
        return;
    buf_printf(query, "&%s=", name);
    text_add_percent_encoded(query, span_of(value), URL_RESERVED);
}

static json_t *ask_for_page(struct manager *m, const struct listing *listing, int64_t most,
                            const char *cursor) {
    struct buf query = buf_with_limit(MIB);
    buf_printf(&query, "limit=%" PRId64, MIN(most, PAGE_MAX));
    add_parameter(&query, "tenant", m->tenant);
    add_parameter(&query, "key", listing->key);
    add_parameter(&query, listing->cursor, cursor);
    json_t *page =
        ask(m, &(struct client_request){"GET", span_of(listing->path), .query = buf_span(&query)});
    buf_free(&query);
    return page;
}

void manager_list(struct manager *m, const struct listing *listing) {
    struct table table = table_new(listing->titles);
    struct buf cursor = buf_with_limit(KIB);
    int64_t left = m->limit == NONE ? INT64_MAX : m->limit;
    do {
        json_t *page = ask_for_page(m, listing, left, cursor.len ? buf_text(&cursor) : NULL), *item;
        size_t at;
        json_array_foreach(json_object_get(page, listing->items), at, item) {
            left--;
            if (m->format == FORMAT_TABLE) {
                add_row(&table, item, listing->titles);
            } else {
                add_json(&m->out, item);
                buf_add_char(&m->out, '\n');
            }
        }
        buf_clear(&cursor);
        add_words(&cursor, json_object_get(page, "next"), "");
        json_decref(page);
    } while (cursor.len && left > 0);
    if (m->format == FORMAT_TABLE)
        table_finish(&table, &m->out);
    buf_free(&table.cells);
    buf_free(&cursor);
}

void manager_list_audit(struct manager *m, const char *key) {
    m->limit = m->limit == NONE ? AUDIT_USUAL : m->limit;
    manager_list(m, &(struct listing){"/pacer/audit", "entries", "before",
                                      "<at|<action|<by|<tenant|<key_id|<details", key});
}

void manager_show(struct manager *m, json_t *object) {
    if (m->format == FORMAT_JSON) {
        add_json(&m->out, object);
        buf_add_char(&m->out, '\n');
    } else {
        struct table table = table_new("<|<");
        const char *name;
        json_t *value;
        json_object_foreach(object, name, value) {
            table_cell(&table, name);
            add_cell(&table, value);
        }
        table_finish(&table, &m->out);
    }
    json_decref(object);
}
