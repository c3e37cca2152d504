/* pacer experiments: prints what each experiment has found. */
#include <math.h>

#include "app/cli/source.h"
#include "app/cli/table.h"
#include "features/experiments/page.h"
#include "lib/base/human.h"
#include "lib/base/text.h"
#include "lib/db/directory.h"
#include "lib/json/values.h"

enum { EXAMPLE_BYTES = 300 };

static const char *const explanations[][2] = {
    {"worse", "Stopped: the candidate is worse. A changed \"set\" starts a new experiment."},
    {"budget",
     "Stopped: the candidate breaks the workflow's budget. A changed \"set\" starts a new "
     "experiment."},
    {"max_usd", "Stopped: max_usd is spent. Raise it to go on."},
    {"admin", "Stopped by an admin. A changed \"set\" starts a new experiment."},
    {"no_measure_of_quality", "Nothing measures quality yet. It takes a judge's scores, "
                              "\"accept\", or a canary's feedback."},
    {"unequal_feedback_rates",
     "One side gets feedback far more often than the other, so they cannot be compared."},
    {"one_tenant", "The feedback of one tenant would decide it. It waits for the other tenants'."}};

static const char *text_at(const json_t *object, const char *name) {
    const char *text = json_string_value(json_object_get(object, name));
    return text ? text : "";
}

static double number_at(const json_t *object, const char *name) {
    const json_t *value = json_object_get(object, name);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

typedef struct human formatter(double value);

static struct human with_sign(formatter *format, double value) {
    struct human cell = {"-"};
    if (!isnan(value))
        snprintf(cell.text, sizeof cell.text, "%s%.30s", value < 0 ? "-" : "+",
                 format(fabs(value)).text);
    return cell;
}

static void add_row(struct table *table, const char *title, const json_t *figure,
                    formatter *format) {
    table_cell(table, title);
    table_cell(table, format(number_at(figure, "baseline")).text);
    table_cell(table, format(number_at(figure, "candidate")).text);
    table_cell(table, with_sign(format, number_at(figure, "difference")).text);
    table_cell(table, with_sign(format, number_at(figure, "low")).text);
    table_cell(table, with_sign(format, number_at(figure, "high")).text);
}

static void add_figures(struct buf *out, const json_t *entry) {
    struct table table = table_new("<|BASELINE|CANDIDATE|DIFFERENCE|95% FROM|TO");
    const json_t *sources = json_object_get(entry, "sources");
    for (size_t i = 0; i < json_array_size(sources); i++) {
        const json_t *source = json_array_get(sources, i);
        char title[64];
        snprintf(title, sizeof title, "quality: %s%s", text_at(source, "source"),
                 json_is_true(json_object_get(source, "model_labelled")) ? " (model-labelled)"
                                                                         : "");
        add_row(&table, strcmp(text_at(source, "source"), "budget") ? title : "within budget",
                source, human_share);
    }
    add_row(&table, "cost per success", json_object_get(entry, "cost_per_success_usd"), human_usd);
    add_row(&table, "p95", json_object_get(entry, "p95_ms"), human_ms);
    table_finish(&table, out);
}

static void add_advice(struct buf *out, const json_t *entry) {
    for (size_t i = 0; i < COUNT(explanations); i++)
        if (!strcmp(text_at(entry, "stopped_for"), explanations[i][0]) ||
            !strcmp(text_at(entry, "undecided_for"), explanations[i][0]))
            buf_printf(out, "\n%s\n", explanations[i][1]);
    if (number_at(entry, "calls_needed") > 0)
        buf_printf(out, "\nAbout %s more calls are needed.\n",
                   human_count(number_at(entry, "calls_needed")).text);
    if (strcmp(text_at(entry, "result"), "no_worse") != 0 ||
        !strcmp(text_at(entry, "stopped_for"), "budget"))
        return;
    buf_add_text(out, "\nTo move to the candidate, put this in place of the experiment:\n\n");
    for (struct span rest = span_of(text_at(entry, "yaml")); rest.len; buf_add_char(out, '\n'))
        text_add_printable(out, span_cut(&rest, '\n'));
}

static void add_examples(struct buf *out, const json_t *examples) {
    static const char *const parts[] = {"request", "baseline", "candidate"};
    for (size_t i = 0; i < json_array_size(examples); i++) {
        const json_t *example = json_array_get(examples, i);
        buf_printf(out, "\n%s: %s\n", text_at(example, "request_id"),
                   with_sign(human_share, number_at(example, "difference")).text);
        for (size_t part = 0; part < COUNT(parts); part++) {
            struct span text = span_of(text_at(example, parts[part]));
            buf_printf(out, "  %-10s ", parts[part]);
            text_add_printable(out, text_clip(text, EXAMPLE_BYTES));
            buf_add_text(out, text.len > EXAMPLE_BYTES ? "...\n" : "\n");
        }
    }
}

static void add_entry(struct buf *out, const json_t *entry) {
    text_add_printable(out, span_of(text_at(entry, "workflow")));
    buf_printf(out, ": %s\n%s, %s, share %s, margin %s; %s calls", text_at(entry, "result"),
               text_at(entry, "mode"), text_at(entry, "state"),
               human_share(number_at(entry, "share")).text,
               human_share(number_at(entry, "margin")).text,
               human_count(number_at(entry, "calls")).text);
    if (number_at(entry, "pairs") > 0)
        buf_printf(out, "; %s spent", human_usd(number_at(entry, "spent_usd")).text);
    buf_add_text(out, "\n\n");
    add_figures(out, entry);
    add_advice(out, entry);
    add_examples(out, json_object_get(entry, "examples"));
}

/* The traces' tables are open, so the place is right even if no experiment has run there. */
static json_t *read_page(struct source *source) {
    struct config_flags flags = {source->file, .data_dir = source->data_dir};
    struct config *config = config_load_location(&flags, &source->db.error);
    if (!config) {
        source->db.failed = true;
        return NULL;
    }
    struct location at = {config->data_dir, config->cluster.postgres};
    struct database db = {0};
    bool has_tables = at.postgres
                          ? database_number(&source->db, "SELECT 1 FROM layouts WHERE name = '%s'",
                                            experiments_layout.file) != NONE
                          : directory_has(at.data_dir, experiments_layout.file);
    json_t *page = NULL;
    if (!has_tables || database_open(&db, &at, &experiments_layout, DATABASE_READ))
        page = experiments_page(has_tables ? &db : NULL);
    database_close(&db);
    if (db.failed)
        source->db.error = db.error;
    source->db.failed |= db.failed;
    config_release(config);
    return page;
}

int command_experiments(int argc, char **argv) {
    struct source source = {0};
    const struct flag flags[] = {
        SOURCE_CONFIG_FLAG(source),
        SOURCE_DIRECTORY_FLAG(source),
        {"format", FLAG_CHOICE, &source.format, "table|json", .help = "Default table"},
    };
    flags_read(argc, argv,
               (struct usage_page){"experiments", "[flags]",
                                   "Prints each experiment's verdict, and what it rests on.",
                                   FLAGS(flags)});
    source_open(&source, NONE);
    json_t *page = read_page(&source), *entries = json_object_get(page, "experiments");
    source.out.failed |= !page;
    for (size_t i = 0; source.format == FORMAT_TABLE && i < json_array_size(entries); i++) {
        buf_add_text(&source.out, i ? "\n" : "");
        add_entry(&source.out, json_array_get(entries, i));
    }
    if (source.format == FORMAT_JSON) {
        json_add(&source.out, page, JSON_ENSURE_ASCII);
        buf_add_char(&source.out, '\n');
    } else if (page && !json_array_size(entries)) {
        command_note("no workflow has an experiment");
    }
    json_decref(page);
    return source_close(&source, EXIT_OK);
}
