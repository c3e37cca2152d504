/* Writes the tables of docs/reference/configuration.md from the table of keys, and fails if the
 * page has others. With UPDATE_DOCS set, it replaces them. */
#include "unit.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#include "core/config/sections.h"

#define PAGE SOURCE_DIR "/docs/reference/configuration.md"
#define COMMAND "UPDATE_DOCS=1 scripts/test unit reference"
#define MARK "<!-- The rest is generated: " COMMAND " -->\n"
#define HEAD "\n| Key | Type | Default | Meaning |\n|---|---|---|---|\n"

/* One table of the page. A section that it reaches twice, as a rule's `set` does, is listed once.
 */
struct table {
    struct buf *out;
    const struct section *listed[64];
    size_t count;
};

static void add_choices(struct buf *out, const struct key *key) {
    for (size_t i = 0; i < key->choice_count; i++)
        buf_printf(out, "%s`%s`", i ? ", " : "", key->choices[i]);
}

static void add_range(struct buf *out, const char *noun, const struct key *key) {
    buf_printf(out, "%s %s%s–%s", noun, key->above_min ? "above " : "",
               key_bound(key, key->min).text, key_bound(key, key->max).text);
}

static void add_custom_type(struct buf *out, const struct key *key) {
    if (key->section && key->max)
        add_range(out, "list", key);
    else if (key->section || key->read == read_schema || key->read == read_messages ||
             key->read == read_weights)
        buf_add_text(out, "map");
    else
        buf_add_text(out, key->refine ? "text" : "number or share");
}

static void add_type(struct buf *out, const struct key *key) {
    static const char *const ranged[KEY_CUSTOM] = {
        [KEY_COUNT] = "integer",  [KEY_DURATION] = "duration", [KEY_SIZE] = "size",
        [KEY_DECIMAL] = "number", [KEY_SHARE] = "share",       [KEY_TEXTS] = "list",
        [KEY_ARGUMENTS] = "list", [KEY_REFERENCES] = "list",   [KEY_HEADERS] = "map",
        [KEY_COLLECTION] = "map"};
    static const char *const plain[KEY_CUSTOM] = {
        [KEY_SWITCH] = "boolean", [KEY_CHOICE] = "",   [KEY_CHOICES] = "list: ",
        [KEY_TEXT] = "text",      [KEY_PATH] = "path", [KEY_SECTION] = "map"};
    if (key->type == KEY_CUSTOM) {
        add_custom_type(out, key);
    } else if (key->type == KEY_REFERENCE) {
        buf_add_text(out, collection_nouns[key->collection]);
    } else if (ranged[key->type]) {
        add_choices(out, key);
        buf_add_text(out, key->choices ? ", " : "");
        add_range(out, ranged[key->type], key);
    } else {
        assert_non_null(plain[key->type]);
        buf_add_text(out, plain[key->type]);
        add_choices(out, key);
    }
}

static void add_sentence(struct buf *out, const struct key *key) {
    struct span about = span_of(key->about);
    if (!about.len || islower((unsigned char)about.at[0]) || span_ends(about, ".") ||
        span_contains(about, ". ") || span_contains(about, "|"))
        fail_msg("%s needs one sentence in .about, without its full stop", key->name);
    buf_printf(out, "%s.", key->about);
}

static void add_row(struct buf *out, const char *prefix, const struct key *key) {
    buf_printf(out, "| `%s%s` | ", prefix, key->name);
    add_type(out, key);
    if (key->required || key->otherwise)
        buf_printf(out, " | %s | ", key->required ? "required" : key->otherwise);
    else if (key->fallback)
        buf_printf(out, " | `%s` | ", key->fallback);
    else
        buf_add_text(out, " | | ");
    add_sentence(out, key);
    buf_add_text(out, " |\n");
}

static bool is_new(struct table *table, const struct section *section) {
    for (size_t i = 0; i < table->count; i++)
        if (table->listed[i] == section)
            return false;
    assert_true(table->count < COUNT(table->listed));
    table->listed[table->count++] = section;
    return true;
}

static void add_section(struct table *table, const char *prefix, const struct section *section);

static void add_keys(struct table *table, const char *prefix, const struct section *section) {
    for (const struct key *key = section->keys; key < section->keys + section->key_count; key++) {
        char inner[64];
        snprintf(inner, sizeof inner, "%s%s%s.", prefix, key->name, key->max ? "[]" : "");
        add_row(table->out, prefix, key);
        add_section(table, inner, key->section);
    }
}

/* What it includes is claimed first, so that those keys stand under the shortest path. */
static void add_section(struct table *table, const char *prefix, const struct section *section) {
    const struct section *own[4];
    size_t count = 0;
    for (; section && is_new(table, section); section = section->included) {
        assert_true(count < COUNT(own));
        own[count++] = section;
    }
    bool base_first = count > 1 && own[1] == &budget_section;
    for (size_t i = 0; i < count; i++)
        add_keys(table, prefix, own[base_first ? count - 1 - i : i]);
}

/* A key of the top level with more than two keys of its own gets a heading. */
static bool has_heading(const struct key *key) {
    return key->section && (key->max || key->section->key_count > 2);
}

static void add_tables(struct buf *out) {
    const struct key *keys = config_section.keys, *end = keys + config_section.key_count;
    buf_add_text(out, "\n## Top level\n" HEAD);
    for (const struct key *key = keys; key < end; key++)
        if (!has_heading(key))
            add_keys(&(struct table){.out = out}, "",
                     &(struct section){.keys = key, .key_count = 1});
    for (const struct key *key = keys; key < end; key++) {
        if (!has_heading(key))
            continue;
        buf_printf(out, "\n## `%s`\n\n", key->name);
        add_sentence(out, key);
        if (key->max)
            buf_printf(
                out, " It is a %s of up to %s%s.", key->type == KEY_COLLECTION ? "map" : "list",
                human_count((double)key->max).text, key->type == KEY_COLLECTION ? ", by name" : "");
        buf_add_text(out, "\n" HEAD);
        add_section(&(struct table){.out = out}, "", key->section);
    }
}

static void the_page_is_what_the_table_gives(void **state) {
    (void)state;
    struct buf page = buf_with_limit(MIB), wanted = page;
    assert_true(buf_add_file(&page, PAGE));
    const char *text = buf_text(&page), *mark = strstr(text, MARK);
    assert_non_null(mark);
    buf_printf(&wanted, "%.*s" MARK, (int)(mark - text), text);
    add_tables(&wanted);
    assert_false(wanted.failed);
    if (getenv("UPDATE_DOCS")) {
        FILE *file = fopen(PAGE, "w");
        assert_true(file && fputs(buf_text(&wanted), file) >= 0 && fclose(file) == 0);
    } else if (!span_equal(buf_span(&page), buf_span(&wanted))) {
        fail_msg(PAGE " is stale. Run: " COMMAND);
    }
    buf_free(&page);
    buf_free(&wanted);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_page_is_what_the_table_gives)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
