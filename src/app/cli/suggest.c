#include <inttypes.h>
#include <math.h>

#include "app/cli/source.h"
#include "core/trace/form.h"
#include "features/diagnose/suggest.h"
#include "features/diagnose/yaml_name.h"
#include "lib/base/csv.h"
#include "lib/base/human.h"

enum { COMMENT_COLUMN = 32 };

static struct human shown(enum suggested_key key, double value) {
    return key >= SUGGEST_INPUT ? human_count(round(value)) : human_ms(value);
}

static void add_limit(struct buf *out, enum suggested_key key,
                      const struct suggested_limit *limit) {
    size_t start = out->len;
    buf_printf(out, "    %s: %" PRId64, suggested_key_names[key], limit->value);
    buf_printf(out, "%*s # p50 %s, p95 %s, p99 %s; %s fit\n",
               MAX(COMMENT_COLUMN - (int)(out->len - start), 0), "", shown(key, limit->p50).text,
               shown(key, limit->p95).text, shown(key, limit->p99).text,
               human_share(limit->kept).text);
}

static void add_workflow(struct buf *out, const struct suggestion *s) {
    static const char *const qualifiers[BASIS_COUNT] = {"", "about ", "at least "};
    bool is_nameable = yaml_name_fits(s->workflow);
    buf_add_text(out, is_nameable ? "\n  " : "\n  # ");
    yaml_name_add_quoted(out, s->workflow);
    if (!is_nameable) {
        buf_add_text(out, " cannot be the name of a workflow in a file.\n");
        return;
    }
    if (!s->has_enough) { /* listed all the same, as a file accepts only its own workflows */
        buf_printf(out, ": {} # too few successful calls: %.0f, and %d are needed.\n", s->succeeded,
                   SUGGEST_CALLS_MIN);
        return;
    }
    buf_printf(out, ":\n    # Attainment would have been %s%s of %s calls. It was %s.\n",
               qualifiers[s->basis], human_share(s->attainment).text, human_count(s->offered).text,
               human_share(s->attainment_then).text);
    for (enum suggested_key key = 0; key < SUGGEST_KEY_COUNT; key++)
        if (s->limits[key].value != NONE)
            add_limit(out, key, &s->limits[key]);
    if (s->benched > 0)
        buf_printf(out, "    # Replayed by pacer bench, among these calls: %s.\n",
                   human_count(s->benched).text);
    if (s->timeout_rate >= 0.01)
        buf_printf(
            out,
            "    # %s of calls timed out. How long they needed is not known, and is not counted.\n",
            human_share(s->timeout_rate).text);
    if (s->should_be_async)
        buf_printf(
            out,
            "    # One call in 20 takes over %s, which is too long to wait for. Submit these as\n"
            "    # jobs (Prefer: respond-async), and then refuse plain calls with:\n"
            "    # async: true\n",
            human_ms(s->limits[SUGGEST_TOTAL].p95).text);
}

static void add_yaml(struct buf *out, const struct suggestions *found) {
    buf_add_text(
        out,
        "# Budgets that fit the calls that succeeded. They describe what happened: tighten those\n"
        "# that your users would not accept. Merge them into your own workflows.\n"
        "workflows:\n");
    for (size_t i = 0; i < found->count; i++)
        add_workflow(out, &found->all[i]);
}

static void add_number(struct buf *out, const char *before, const char *key, double value) {
    buf_printf(out, "%s\"%s\":", before, key);
    form_add_decimal(out, value, 6);
}

static void add_json_budget(struct buf *out, const struct suggestion *s) {
    const char *separator = "";
    buf_add_text(out, ",\"budget\":{");
    for (size_t key = 0; key < SUGGEST_KEY_COUNT; key++) {
        if (s->limits[key].value != NONE) {
            add_number(out, separator, suggested_key_names[key], (double)s->limits[key].value);
            separator = ",";
        }
    }
    add_number(out, "},", "attainment", s->attainment);
    buf_printf(out, ",\"attainment_basis\":\"%s\"", attainment_basis_names[s->basis]);
}

static void add_json(struct buf *out, const struct suggestions *found) {
    buf_add_text(out, "{\"workflows\":[");
    for (const struct suggestion *s = found->all; s < found->all + found->count; s++) {
        buf_add_text(out, s == found->all ? "{\"workflow\":" : ",{\"workflow\":");
        form_add_string(out, s->workflow);
        add_number(out, ",", "offered", s->offered);
        add_number(out, ",", "attainment_before", s->attainment_then);
        if (s->has_enough)
            add_json_budget(out, s);
        else
            buf_add_text(out, ",\"budget\":null,\"attainment\":null,\"attainment_basis\":null");
        buf_printf(out, ",\"async\":%s}", s->should_be_async ? "true" : "false");
    }
    buf_add_text(out, "]}\n");
}

static void add_csv(struct buf *out, const struct suggestions *found) {
    buf_add_text(out, "workflow,offered,attainment_before");
    for (size_t key = 0; key < SUGGEST_KEY_COUNT; key++)
        buf_printf(out, ",%s", suggested_key_names[key]);
    buf_add_text(out, ",attainment,attainment_basis,async\n");
    for (const struct suggestion *s = found->all; s < found->all + found->count; s++) {
        csv_add_text(out, s->workflow);
        buf_printf(out, ",%.0f,", s->offered);
        form_add_decimal(out, s->attainment_then, 6);
        for (size_t key = 0; key < SUGGEST_KEY_COUNT; key++) {
            buf_add_char(out, ',');
            if (s->has_enough && s->limits[key].value != NONE)
                buf_add_int(out, s->limits[key].value);
        }
        buf_add_char(out, ',');
        if (s->has_enough)
            form_add_decimal(out, s->attainment, 6);
        buf_printf(out, ",%s,%s\n", s->has_enough ? attainment_basis_names[s->basis] : "",
                   s->should_be_async ? "true" : "false");
    }
}

static int print(struct source *source, const struct suggest_query *query) {
    struct suggestions found;

    suggestions_build(&found, &source->db, query);
    if (!source->db.failed && found.count == 0)
        command_note("no calls%s in the window; --since or --from sets another",
                     query->workflow.at ? " of that workflow" : "");
    if (!source->db.failed)
        (source->format == FORMAT_JSON  ? add_json
         : source->format == FORMAT_CSV ? add_csv
                                        : add_yaml)(&source->out, &found);
    suggestions_free(&found);
    return source_close(source, EXIT_OK);
}

int command_suggest(int argc, char **argv) {
    struct source source = {0};
    const char *workflow = NULL;
    double percentile = 99;
    struct flag flags[] = {
        {"workflow", FLAG_TEXT, &workflow, "NAME", .help = "This workflow only"},
        {"percentile", FLAG_NUMBER, &percentile, "P",
         .help = "Fit the targets to this share of calls (default 99)"},
        SOURCE_FLAGS(source),
    };
    for (size_t i = 0; i < COUNT(flags); i++) {
        if (flags[i].value == &source.format) {
            flags[i].value_name = "table|json|csv|yaml";
            flags[i].help = "Default yaml, which is also what table gives";
        }
    }
    flags_read(argc, argv,
               (struct usage_page){"suggest", "[flags]",
                                   "Proposes budgets that fit the last 7 days' calls, "
                                   "with the attainment that each would have had.",
                                   FLAGS(flags)});
    if (!(percentile >= 50 && percentile <= 100))
        command_refuse("--percentile: expected a number from 50 to 100, such as 95");
    source_open(&source, 7 * US_PER_DAY);
    return print(&source, &(struct suggest_query){source.period, span_of(workflow),
                                                  percentile / 100, SUGGEST_SAMPLE});
}
