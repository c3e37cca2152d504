#include <inttypes.h>

#include "app/cli/source.h"
#include "app/cli/table.h"
#include "core/policy/quota/quota.h"
#include "lib/base/text.h"
#include "services/quota/usage_report.h"

enum { DAYS_NAMED = 5 };

/* A figure with no title is left out of the table. */
static const char *const titles[LEDGER_FIGURES] = {
    [USED_CALLS] = "CALLS",          [USED_ATTEMPTS] = "ATTEMPTS",
    [USED_INPUT] = "INPUT",          [USED_OUTPUT] = "OUTPUT",
    [USED_NANOS] = "COST $",         [ESTIMATED_NANOS] = "ESTIMATED $",
    [UNPRICED_ATTEMPTS] = "UNPRICED"};

struct printing {
    struct source source;
    struct ledger_query query;
    struct table table;
};

static void add_row(void *context, const struct ledger_entry *sum, bool is_incomplete) {
    struct printing *p = context;
    struct human cell;
    for (size_t i = 0; i < p->query.by_count; i++) {
        struct span name = usage_label(sum, p->query.by[i], &cell);
        table_span(&p->table, name.len ? name : SPAN("-"));
    }
    for (int figure = 0; figure < LEDGER_FIGURES; figure++) {
        int64_t value = sum->figures[figure];
        if (figure == USED_NANOS || figure == ESTIMATED_NANOS)
            snprintf(cell.text, sizeof cell.text, "%.6f", (double)value / NANOS_PER_USD);
        else
            snprintf(cell.text, sizeof cell.text, "%" PRId64, value);
        if (titles[figure])
            table_cell(&p->table, cell.text);
    }
    table_cell(&p->table, is_incomplete ? "incomplete" : "");
}

static int64_t add_table(struct printing *p) {
    static const char *const labels[] = {"TENANT", "USER", "KEY", "WORKFLOW", "MODEL", "DAY"};
    p->table = table_new("");
    for (size_t i = 0; i < p->query.by_count; i++)
        table_column(&p->table, span_of(labels[p->query.by[i]]), ALIGN_LEFT);
    for (int figure = 0; figure < LEDGER_FIGURES; figure++)
        if (titles[figure])
            table_column(&p->table, span_of(titles[figure]), ALIGN_RIGHT);
    table_column(&p->table, SPAN(""), ALIGN_LEFT);
    int64_t rows = usage_visit(&p->source.db, &p->query, add_row, p);
    table_finish(&p->table, &p->source.out);
    return rows;
}

static void note_incomplete_days(struct printing *p) {
    struct buf named = buf_with_limit(KIB);
    int64_t count = 0;
    for (int64_t day = NONE;
         (day = ledger_next_incomplete(&p->source.db, &p->query, day + 1)) != NONE; count++)
        if (count <= DAYS_NAMED)
            buf_printf(&named, "%s%s", count ? ", " : "",
                       count < DAYS_NAMED ? usage_date(day).text : "...");
    if (count)
        command_note("the ledger may lack some of the use of %" PRId64 " day%s: %s", count,
                     count == 1 ? "" : "s", buf_text(&named));
    buf_free(&named);
}

static void print(struct printing *p) {
    struct source *source = &p->source;
    int64_t rows;
    note_incomplete_days(p);
    if (source->format == FORMAT_JSON) {
        buf_add_char(&source->out, '{');
        rows = usage_add_json(&source->out, &source->db, &p->query);
        buf_add_text(&source->out, "}\n");
    } else {
        rows = source->format == FORMAT_CSV ? usage_add_csv(&source->out, &source->db, &p->query)
                                            : add_table(p);
    }
    if (!rows && !source->db.failed)
        command_note("nothing was used from %s to before %s; --from and --to set other days",
                     usage_date(p->query.from_day).text, usage_date(p->query.to_day).text);
}

int command_usage(int argc, char **argv) {
    struct printing p = {.source.layout = &ledger_layout};
    struct source *source = &p.source;
    const char *by = "tenant", *tenant = NULL;
    const struct flag flags[] = {
        {"by", FLAG_TEXT, &by, "LABEL,...",
         .help = "Group by tenant (default), day, user, key, workflow or model"},
        {"tenant", FLAG_TEXT, &tenant, "NAME", .help = "The use of this tenant only"},
        {"from", FLAG_TEXT, &source->from, "DATE",
         .help = "The first day, such as 2026-03-01 (default the month's first)"},
        {"to", FLAG_TEXT, &source->to, "DATE",
         .help = "The day after the last, such as 2026-04-01 (default tomorrow)"},
        {"since", FLAG_TEXT, &source->since, "DURATION",
         .help = "The days of the last 7d, and so on"},
        SOURCE_CONFIG_FLAG(*source),
        SOURCE_DIRECTORY_FLAG(*source),
        {"format", FLAG_CHOICE, &source->format, "table|json|csv", .help = "Default table"},
    };
    flags_read(argc, argv,
               (struct usage_page){
                   "usage", "[flags]",
                   "Prints calls, tokens and cost from the ledger, which keeps 400 UTC days.",
                   FLAGS(flags)});
    struct error error;
    if (!usage_choose_labels(&p.query, by, &error))
        command_refuse("--by \"%.80s\": %s", by, error.message);
    if (tenant && !text_is_identifier(p.query.tenant = span_of(tenant)))
        command_refuse("--tenant: expected text of 1 to %d bytes", IDENTIFIER_MAX);
    source_open(source, NONE);
    struct period_words days = {source->since, source->from, source->to, "--"};
    if (!usage_choose_days(&p.query, &days, &error))
        return source_close(source, command_fail(EXIT_USAGE, "%s", error.message));
    print(&p);
    return source_close(source, EXIT_OK);
}
