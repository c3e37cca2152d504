#include <inttypes.h>

#include "app/cli/source.h"
#include "app/cli/table.h"
#include "core/policy/quota/quota.h"
#include "core/trace/form.h"
#include "lib/base/clock.h"
#include "lib/base/csv.h"
#include "lib/base/human.h"
#include "services/quota/ledger_table.h"

enum { DATE_LENGTH = 10, DAYS_NAMED = 5 };

static const char *const label_names[] = {"tenant", "user", "key", "workflow", "model", "day"};

static const struct column {
    const char *name, *title; /* one with no title is left out of the table */
    bool is_money;
} columns[LEDGER_FIGURES] = {
    [USED_CALLS] = {"calls", "CALLS", false},
    [USED_ATTEMPTS] = {"attempts", "ATTEMPTS", false},
    [USED_INPUT] = {"input_tokens", "INPUT", false},
    [USED_CACHED] = {"cached_tokens", NULL, false},
    [USED_OUTPUT] = {"output_tokens", "OUTPUT", false},
    [USED_NANOS] = {"cost_usd", "COST $", true},
    [ESTIMATED_ATTEMPTS] = {"estimated_attempts", NULL, false},
    [ESTIMATED_INPUT] = {"estimated_input_tokens", NULL, false},
    [ESTIMATED_OUTPUT] = {"estimated_output_tokens", NULL, false},
    [ESTIMATED_NANOS] = {"estimated_cost_usd", "ESTIMATED $", true},
    [UNPRICED_ATTEMPTS] = {"unpriced_attempts", "UNPRICED", false},
};

struct printing {
    struct source source;
    struct ledger_query query;
    bool is_by_day;
    int64_t rows, checked_day;
    bool is_incomplete; /* `checked_day`, or else the whole period */

    struct table table;
};

static struct human date_of(int64_t day) {
    struct human date;
    clock_format(day * US_PER_DAY, date.text);
    date.text[DATE_LENGTH] = '\0';
    return date;
}

/* Money is exact, but for the six decimals of a table. */
static struct human figure_of(const struct printing *p, const struct ledger_entry *sum,
                              int figure) {
    struct human cell;
    int64_t value = sum->figures[figure], billion = (int64_t)NANOS_PER_USD;
    if (!columns[figure].is_money) {
        snprintf(cell.text, sizeof cell.text, "%" PRId64, value);
    } else if (p->source.format == FORMAT_TABLE) {
        snprintf(cell.text, sizeof cell.text, "%.6f", (double)value / NANOS_PER_USD);
    } else {
        int end = snprintf(cell.text, sizeof cell.text, "%" PRId64 ".%09" PRId64, value / billion,
                           value % billion);
        while (cell.text[end - 1] == '0' && cell.text[end - 2] != '.')
            cell.text[--end] = '\0';
    }
    return cell;
}

static void add_label(struct printing *p, int label, struct span name) {
    if (p->source.format == FORMAT_TABLE) {
        table_span(&p->table, name.len ? name : SPAN("-"));
        return;
    }
    if (p->source.format == FORMAT_CSV) {
        csv_add_text(&p->source.out, name);
    } else {
        buf_printf(&p->source.out, "\"%s\":%s", label_names[label], name.len ? "" : "null");
        if (name.len)
            form_add_string(&p->source.out, name);
    }
    buf_add_char(&p->source.out, ',');
}

static void add_row(void *context, const struct ledger_entry *sum) {
    struct printing *p = context;
    int format = p->source.format;
    if (p->is_by_day && sum->day != p->checked_day)
        p->is_incomplete =
            ledger_next_incomplete(&p->source.db, &p->query, p->checked_day = sum->day) == sum->day;
    if (format == FORMAT_JSON)
        buf_add_text(&p->source.out, p->rows ? ",\n{" : "\n{");
    p->rows++;
    struct human date = date_of(sum->day);
    for (const int *by = p->query.by; by < p->query.by + p->query.by_count; by++)
        add_label(p, *by, *by == BY_DAY ? span_of(date.text) : sum->labels[*by]);
    for (int figure = 0; figure < LEDGER_FIGURES; figure++) {
        struct human cell = figure_of(p, sum, figure);
        if (format == FORMAT_JSON)
            buf_printf(&p->source.out, "\"%s\":%s,", columns[figure].name, cell.text);
        else if (format == FORMAT_CSV)
            buf_printf(&p->source.out, "%s,", cell.text);
        else if (columns[figure].title)
            table_cell(&p->table, cell.text);
    }
    if (format == FORMAT_TABLE)
        table_cell(&p->table, p->is_incomplete ? "incomplete" : "");
    else
        buf_printf(&p->source.out, format == FORMAT_JSON ? "\"incomplete\":%s}" : "%s\n",
                   p->is_incomplete ? "true" : "false");
}

static void add_titles(struct printing *p) {
    static const char *const titles[] = {"TENANT", "USER", "KEY", "WORKFLOW", "MODEL", "DAY"};
    for (const int *by = p->query.by; by < p->query.by + p->query.by_count; by++)
        if (p->source.format == FORMAT_CSV)
            buf_printf(&p->source.out, "%s,", label_names[*by]);
        else
            table_column(&p->table, span_of(titles[*by]), ALIGN_LEFT);
    for (const struct column *column = columns; column < columns + LEDGER_FIGURES; column++)
        if (p->source.format == FORMAT_CSV)
            buf_printf(&p->source.out, "%s,", column->name);
        else if (column->title)
            table_column(&p->table, span_of(column->title), ALIGN_RIGHT);
    if (p->source.format == FORMAT_CSV)
        buf_add_text(&p->source.out, "incomplete\n");
    else
        table_column(&p->table, SPAN(""), ALIGN_LEFT);
}

/* Lists them in JSON, and names the first few on stderr. */
static void add_incomplete_days(struct printing *p) {
    struct buf named = buf_with_limit(KIB);
    int64_t count = 0;
    for (int64_t day = NONE;
         (day = ledger_next_incomplete(&p->source.db, &p->query, day + 1)) != NONE; count++) {
        if (p->source.format == FORMAT_JSON)
            buf_printf(&p->source.out, "%s\"%s\"", count ? "," : "", date_of(day).text);
        if (count <= DAYS_NAMED)
            buf_printf(&named, "%s%s", count ? ", " : "",
                       count < DAYS_NAMED ? date_of(day).text : "...");
    }
    if ((p->is_incomplete = count > 0))
        command_note("the ledger may lack some of the use of %" PRId64 " day%s: %s", count,
                     count == 1 ? "" : "s", buf_text(&named));
    buf_free(&named);
}

static void print(struct printing *p) {
    bool is_json = p->source.format == FORMAT_JSON;

    p->table = table_new("");
    if (is_json)
        buf_printf(&p->source.out, "{\"from\":\"%s\",\"to\":\"%s\",\"incomplete_days\":[",
                   date_of(p->query.from_day).text, date_of(p->query.to_day).text);
    add_incomplete_days(p);
    if (is_json)
        buf_add_text(&p->source.out, "],\"rows\":[");
    else
        add_titles(p);
    ledger_sum(&p->source.db, &p->query, add_row, p);
    if (is_json)
        buf_add_text(&p->source.out, p->rows ? "\n]}\n" : "]}\n");
    table_finish(&p->table, &p->source.out);
    if (!p->rows && !p->source.db.failed)
        command_note("nothing was used from %s to before %s; --from and --to set other days",
                     date_of(p->query.from_day).text, date_of(p->query.to_day).text);
}

static bool parse_labels(struct printing *p, struct span list) {
    unsigned seen = 0;
    do {
        int label = span_index(span_trim(span_cut(&list, ',')), label_names, COUNT(label_names));
        if (label == NONE || seen & LABEL_BIT(label))
            return false;
        seen |= LABEL_BIT(label);
        p->query.by[p->query.by_count++] = label;
    } while (list.len);
    p->is_by_day = seen & LABEL_BIT(BY_DAY);
    return true;
}

static bool choose_days(struct printing *p) {
    const struct source *source = &p->source;
    struct period period = source->period;
    p->query.to_day = source->to ? period.to_us / US_PER_DAY
                                 : MAX(clock_unix_us(), period.from_us) / US_PER_DAY + 1;
    p->query.from_day = source->from || source->since ? period.from_us / US_PER_DAY
                                                      : first_day_of_month(p->query.to_day - 1);
    return (source->since || period.from_us % US_PER_DAY == 0) && period.to_us % US_PER_DAY == 0;
}

int command_usage(int argc, char **argv) {
    struct printing p = {.source.layout = &ledger_layout, .checked_day = NONE};
    struct source *source = &p.source;
    const char *by = "tenant";
    const struct flag flags[] = {
        {"by", FLAG_TEXT, &by, "LABEL,...",
         .help = "Group by tenant (default), day, user, key, workflow or model"},
        {"from", FLAG_TEXT, &source->from, "DATE",
         .help = "The first day, such as 2026-03-01 (default the month's first)"},
        {"to", FLAG_TEXT, &source->to, "DATE",
         .help = "The day after the last, such as 2026-04-01 (default tomorrow)"},
        {"since", FLAG_TEXT, &source->since, "DURATION",
         .help = "The days of the last 7d, and so on"},
        {"config", FLAG_TEXT, &source->file, "FILE", .letter = 'c',
         .help = "Read the data_dir or cluster.postgres of this file (default ./pacer.yaml)"},
        {"data-dir", FLAG_TEXT, &source->data_dir, "DIR", .help = "Read this data directory"},
        {"format", FLAG_CHOICE, &source->format, "table|json|csv", .help = "Default table"},
    };
    flags_read(argc, argv,
               (struct usage_page){
                   "usage", "[flags]",
                   "Prints calls, tokens and cost from the ledger, which keeps 400 UTC days.",
                   FLAGS(flags)});
    if (!parse_labels(&p, span_of(by)))
        command_refuse("--by \"%.80s\": expected tenant, day, user, key, workflow or model, "
                       "each at most once, with commas between",
                       by);
    source_open(source, NONE);
    if (!choose_days(&p))
        return source_close(
            source, command_fail(EXIT_USAGE, "the ledger counts whole UTC days: give --from and "
                                             "--to as dates, such as 2026-03-01"));
    print(&p);
    return source_close(source, EXIT_OK);
}
