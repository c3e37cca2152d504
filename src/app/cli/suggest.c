#include <inttypes.h>
#include <math.h>

#include "app/cli/source.h"
#include "app/cli/why_config.h"
#include "core/trace/form.h"
#include "features/diagnose/suggest.h"
#include "features/diagnose/yaml_name.h"
#include "lib/base/csv.h"
#include "lib/base/human.h"
#include "lib/base/moment.h"
#include "lib/base/text.h"
#include "lib/json/values.h"

enum { COMMENT_COLUMN = 32 };

static struct human shown(enum suggested_key key, double value) {
    return key >= SUGGEST_INPUT ? human_count(round(value)) : human_ms(value);
}

static void add_limit(struct buf *out, enum suggested_key key,
                      const struct suggested_limit *limit) {
    size_t start = out->len;
    buf_printf(out, "    %s: %" PRId64, suggested_key_names[key], limit->value);
    buf_printf(out, "%*s # %s", MAX(COMMENT_COLUMN - (int)(out->len - start), 0), "",
               limit->value == limit->own ? "as it is; " : "");
    if (!isnan(limit->p50))
        buf_printf(out, "p50 %s, p95 %s, p99 %s; ", shown(key, limit->p50).text,
                   shown(key, limit->p95).text, shown(key, limit->p99).text);
    buf_printf(out, "%s fit\n", isnan(limit->kept) ? "no calls to" : human_share(limit->kept).text);
}

static void add_incident(struct buf *out, const struct why_incident *incident) {
    buf_printf(out, "    # The times leave out an incident, %s to %s:\n",
               moment_format(incident->period.from_us).text,
               moment_format_with_zone(incident->period.to_us).text);
    buf_printf(out, "    #   %s slow calls%s%s. pacer why tells more.\n",
               human_count(incident->calls).text, incident->cause == CAUSE_COUNT ? "" : ", from ",
               incident->cause == CAUSE_COUNT ? "" : why_cause_names[incident->cause]);
}

/* Attainment is left out, since it is counted from the traces themselves. */
static void add_shifts(struct buf *out, const char *lead, struct trial_effect effect,
                       enum trial_side side) {
    effect.figures[TRIAL_ATTAINMENT].counts = false;
    buf_add_text(out, lead);
    if (!trial_add_words(out, &effect, side))
        buf_add_text(out, "none");
    buf_add_char(out, '.');
}

static void add_trial(struct buf *out, const struct suggestion *s) {
    if (s->extent != EXTENT_WHOLE) {
        buf_printf(out, "    # New %s were dropped. In a replay they harmed ",
                   s->extent == EXTENT_TARGETS ? "hard limits" : "targets and limits");
        yaml_name_add_quoted(out, span_of(s->harm.workflow));
        add_shifts(out, ":\n    #   ", s->harm, TRIAL_WORSE);
        buf_add_char(out, '\n');
    }
    if (s->no_figure) {
        buf_add_text(out, "    # A replay gives no figure for this budget: ");
        text_add_printable(out, span_of(s->no_figure));
    } else {
        add_shifts(out, "    # In a replay, gain: ", s->effect, TRIAL_BETTER);
        add_shifts(out, " Price: ", s->effect, TRIAL_WORSE);
    }
    buf_add_char(out, '\n');
}

static bool has_limit(const struct suggestion *s) {
    for (size_t key = 0; key < SUGGEST_KEY_COUNT; key++)
        if (s->limits[key].value != NONE)
            return true;
    return false;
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
    buf_printf(out, ":%s\n    # Attainment would have been %s%s of %s calls. It was %s.\n",
               has_limit(s) ? "" : " {}", qualifiers[s->basis], human_share(s->attainment).text,
               human_count(s->offered).text, human_share(s->attainment_then).text);
    for (size_t i = 0; i < s->incident_count; i++)
        add_incident(out, &s->incidents[i]);
    add_trial(out, s);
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

static json_t *budget_json(const struct suggestion *s) {
    json_t *budget = json_object();
    for (size_t key = 0; key < SUGGEST_KEY_COUNT; key++)
        if (s->limits[key].value != NONE)
            json_object_set_new(budget, suggested_key_names[key],
                                json_integer(s->limits[key].value));
    return budget;
}

static json_t *incidents_json(const struct suggestion *s) {
    json_t *list = json_array();
    for (size_t i = 0; i < s->incident_count; i++) {
        const struct why_incident *one = &s->incidents[i];
        json_array_append_new(
            list, json_pack("{so so ss? so}", "from", json_time(one->period.from_us), "to",
                            json_time(one->period.to_us), "cause",
                            one->cause == CAUSE_COUNT ? NULL : why_cause_names[one->cause], "calls",
                            json_rounded(one->calls, 0)));
    }
    return list;
}

static json_t *suggestion_json(const struct suggestion *s) {
    bool has = s->has_enough;
    json_t *dropped =
        s->extent == EXTENT_WHOLE
            ? json_null()
            : json_pack("{ss so}", "keys", s->extent == EXTENT_TARGETS ? "hard_limits" : "all",
                        "harm", trial_json(&s->harm));
    return json_pack(
        "{ss% so so so so ss? sb so so ss? so}", "workflow", s->workflow.at, s->workflow.len,
        "offered", json_rounded(s->offered, 0), "attainment_before",
        json_rounded(s->attainment_then, 6), "budget", has ? budget_json(s) : json_null(),
        "attainment", json_rounded(has ? s->attainment : NAN, 6), "attainment_basis",
        has ? attainment_basis_names[s->basis] : NULL, "async", s->should_be_async, "incidents",
        incidents_json(s), "replay", has && !s->no_figure ? trial_json(&s->effect) : json_null(),
        "no_figure", has ? s->no_figure : NULL, "dropped", dropped);
}

static void add_json(struct buf *out, const struct suggestions *found) {
    json_t *list = json_array();
    for (const struct suggestion *s = found->all; s < found->all + found->count; s++)
        out->failed |= json_array_append_new(list, suggestion_json(s)) != 0;
    json_add_and_free(out, json_pack("{so}", "workflows", list));
    buf_add_char(out, '\n');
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
    struct suggest_query query = {source.period, span_of(workflow), percentile / 100,
                                  SUGGEST_SAMPLE, why_assumed_config(&source)};
    int status = print(&source, &query);
    config_release(query.was);
    return status;
}
