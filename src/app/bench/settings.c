#include "app/bench/settings.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>

#include "app/bench/document.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

#define AT(member) offsetof(struct bench_group, member)
#define YEAR_MS INT64_C(31536000000)

const struct setting settings[SETTING_ROWS] = {
    {"model", "model", SETTING_NAME, AT(model), "NAME", .help = "The model to ask for"},
    {"route", "route", SETTING_CHOICE, AT(api), "chat|completions|responses|embeddings|messages",
     .help = "Default chat"},
    {"stream", "no-stream", SETTING_SWITCH, AT(stream), .help = "Ask for whole replies"},
    {"tenant", "tenant", SETTING_NAME, AT(tenant), "NAME", .help = "Sent as x-pacer-tenant"},
    {"workflow", "workflow", SETTING_NAME, AT(workflow), "NAME",
     .help = "Sent as x-pacer-workflow"},
    {"headers", "header", SETTING_HEADERS, AT(headers), "'NAME: VALUE'", .help = "May be repeated"},
    {"api_key_env", "api-key-env", SETTING_NAME, AT(api_key_env), "VARIABLE",
     .help = "Send the key that this environment variable holds"},
    {"extra_body", "extra-body", SETTING_JSON, AT(extra_body), "JSON",
     .help = "Members to add to each request, or to replace"},
    {"timeout", "timeout", SETTING_DURATION, AT(timeout_ms), "DURATION",
     "Give up on a call after this (default 10m)", .min = 1},

    {"request_rate", "request-rate", SETTING_NUMBER_OR_INF, AT(request_rate), "N",
     .help = "Calls a second, at random times; inf sends all at once"},
    {"ramp_to", "ramp-to", SETTING_NUMBER, AT(ramp_to), "N",
     .help = "The rate at the end of --duration, reached evenly"},
    {"burstiness", "burstiness", SETTING_NUMBER_OR_INF, AT(burstiness), "N",
     .help = "1 is Poisson (default), less is burstier, inf is even"},
    {"concurrency", "concurrency", SETTING_COUNT, AT(concurrency), "N",
     "Calls kept open (default 1); with a rate, a cap", 1, BENCH_CALLS_MAX},
    {"num_prompts", "num-prompts", SETTING_COUNT, AT(num_prompts), "N",
     "Calls to measure (default 100, or all of a file)", 1, BENCH_CALLS_MAX},
    {"duration", "duration", SETTING_DURATION, AT(duration_ms), "DURATION",
     "For how long to start calls, such as 60s", .min = 1},
    {"warmup", "warmup", SETTING_WARMUP, AT(warmup), "N|DURATION",
     .help = "Calls, or a time, to send first and leave out"},
    {"start", NULL, SETTING_DURATION, AT(start_ms), .min = 0},

    {"isl", "isl", SETTING_COUNT, AT(isl), "N", "Input tokens (default 512)", 1, BENCH_TOKENS_MAX},
    {"isl_stddev", "isl-stddev", SETTING_COUNT, AT(isl_stddev), "N", "Their standard deviation", 0,
     BENCH_TOKENS_MAX},
    {"osl", "osl", SETTING_COUNT, AT(osl), "N", "The cap on output tokens (default 128)", 1,
     BENCH_TOKENS_MAX},
    {"osl_stddev", "osl-stddev", SETTING_COUNT, AT(osl_stddev), "N", "Its standard deviation", 0,
     BENCH_TOKENS_MAX},
    {"ignore_eos", "ignore-eos", SETTING_SWITCH, AT(ignore_eos),
     .help = "Have an engine write up to the cap"},
    {"prefix_tokens", "prefix-tokens", SETTING_COUNT, AT(prefix_tokens), "N",
     "Input tokens that all prompts start with", 0, BENCH_TOKENS_MAX},
    {"lang", "lang", SETTING_CHOICE, AT(lang), "en|ko", .help = "English (default) or Korean"},
    {"prompts", "prompts", SETTING_FILE, AT(prompts_file), "FILE",
     .help = "Real prompts, in JSON Lines or CSV"},
    {"lengths", "lengths", SETTING_FILE, AT(lengths_file), "FILE",
     .help = "Take the lengths of a trace, but not its times"},
    {"trace", "trace", SETTING_FILE, AT(trace_file), "FILE",
     .help = "Replay an Azure, Mooncake or BurstGPT trace"},
    {"trace_from", "trace-from", SETTING_DURATION, AT(trace_from_ms), "DURATION",
     .help = "Start this long after the trace's first call"},
    {"trace_to", "trace-to", SETTING_DURATION, AT(trace_to_ms), "DURATION",
     "End this long after the trace's first call", .min = 1},
    {"trace_speed", "trace-speed", SETTING_NUMBER, AT(trace_speed), "N",
     .help = "2 replays twice as fast"},
    {"trace_unit", "trace-unit", SETTING_CHOICE, AT(trace_unit), "s|ms|us|ns",
     .help = "What the trace's timestamps count"},
    {"trace_literal", "trace-literal", SETTING_SWITCH, AT(trace_literal),
     .help = "Don't spread calls that share a coarse timestamp"},
    {"trace_block_tokens", "trace-block-tokens", SETTING_COUNT, AT(trace_block_tokens), "N",
     "Share prefixes as hash_ids say, in blocks of N", 1, BENCH_TOKENS_MAX},

    {"goodput", "goodput", SETTING_GOODPUT, AT(goodput_ms), "KEY:MS ...",
     .help = "The budget: ttft, first_answer, tpot and total"},
    {"price", "price", SETTING_PRICE, AT(price), "input:USD,output:USD",
     .help = "Per million tokens; also cached_input, cache_write"},
};

/* A number with a name, within a setting that has several. */
struct part {
    const char *name;
    size_t offset;
};
static const struct part goodput_parts[] = {
    {"ttft", GOOD_TTFT * sizeof(double)},
    {"first_answer", GOOD_FIRST_ANSWER * sizeof(double)},
    {"tpot", GOOD_TPOT * sizeof(double)},
    {"total", GOOD_TOTAL * sizeof(double)},
};
static const struct part price_parts[COUNT(goodput_parts)] = {
    {"input", offsetof(struct price, input)},
    {"cached_input", offsetof(struct price, cached_input)},
    {"cache_write", offsetof(struct price, cache_write)},
    {"output", offsetof(struct price, output)},
};
enum { PART_COUNT = COUNT(goodput_parts) };

static const struct part *parts_of(const struct setting *setting) {
    return setting->type == SETTING_GOODPUT ? goodput_parts : price_parts;
}

static double *part_in(void *value, const struct part *part) {
    return (double *)(void *)((char *)value + part->offset);
}

static bool set_part(const struct setting *setting, void *value, struct span pair,
                     struct error *error) {
    const struct part *parts = parts_of(setting);
    struct span name = span_cut(&pair, ':');
    if (span_is(name, "e2el")) /* vLLM's name */
        name = SPAN("total");
    double number;
    for (size_t i = 0; i < PART_COUNT; i++) {
        if (span_is_nocase(name, parts[i].name) && span_to_double(pair, &number) && number >= 0) {
            *part_in(value, &parts[i]) = number;
            return true;
        }
    }
    return FAIL(error, "expected %s, %s, %s or %s, each with a colon and a plain number of %s",
                parts[0].name, parts[1].name, parts[2].name, parts[3].name,
                setting->type == SETTING_GOODPUT ? "milliseconds" : "dollars");
}

static bool set_parts(const struct setting *setting, void *value, struct span text,
                      struct error *error) {
    while (text.len) {
        for (struct span words = span_cut(&text, ','); words.len;) {
            struct span pair = span_cut(&words, ' ');
            if (pair.len && !set_part(setting, value, pair, error))
                return false;
        }
    }
    return true;
}

static bool set_header(struct pairs *headers, struct span line, struct error *error) {
    static const char *const framing[] = {"host", "content-length", "transfer-encoding"};
    size_t len = 0;
    while (span_is_word(span_head(span_after(line, len), 1), "!#$%&'*+-.^_`|~"))
        len++;
    if (len == 0 || len == line.len || (line.at[len] != ':' && line.at[len] != '='))
        return FAIL(error, "expected a header's name, a colon and its value");
    struct span name = span_head(line, len), value = span_trim(span_after(line, len + 1));
    for (size_t i = 0; i < value.len; i++)
        if (iscntrl((unsigned char)value.at[i]) && value.at[i] != '\t')
            return FAIL(error, "a header's value cannot hold a control character");
    int own = span_index_nocase(name, framing, COUNT(framing));
    if (own != NONE)
        return FAIL(error, "pacer writes the header %s itself", framing[own]);
    return pairs_set(headers, name, value, error);
}

static bool set_number(const struct setting *setting, double *number, struct span text,
                       struct error *error) {
    bool may_be_inf = setting->type == SETTING_NUMBER_OR_INF;
    if (may_be_inf && (span_is_nocase(text, "inf") || span_is_nocase(text, ".inf"))) {
        *number = INFINITY;
        return true;
    }
    return (span_to_double(text, number) && *number >= 1e-3 && *number <= 1e7) ||
           FAIL(error, "expected a number from 0.001 to 10000000%s", may_be_inf ? ", or inf" : "");
}

static bool set_warmup(struct warmup *warmup, struct span text, struct error *error) {
    int64_t amount;
    if (span_to_count(text, &amount) && amount <= BENCH_CALLS_MAX)
        *warmup = (struct warmup){.calls = amount};
    else if (units_parse_duration(text, &amount) && amount <= YEAR_MS)
        *warmup = (struct warmup){.ms = amount};
    else
        return FAIL(error, "expected a number of calls, or a duration such as 10s");
    return true;
}

static bool is_json_object(struct span text) {
    json_t *value = json_loadb(text.at, text.len, JSON_REJECT_DUPLICATES, NULL);
    bool is_object = json_is_object(value);
    json_decref(value);
    return is_object;
}

bool setting_apply(const struct setting *setting, struct bench_group *group, struct span text,
                   struct arena *memory, struct error *error) {
    void *value = (char *)group + setting->offset;
    int64_t *amount = value;
    int *choice = value;
    if (!(text = arena_copy(memory, span_trim(text))).len)
        return FAIL(error, memory->failed ? "out of memory" : "the value is empty");
    switch (setting->type) {
    case SETTING_NAME:
        *(const char **)value = text.at;
        return text_is_identifier(text) ||
               FAIL(error, "expected at most %d bytes of text on one line", IDENTIFIER_MAX);
    case SETTING_FILE:
        *(const char **)value = text.at;
        return true;
    case SETTING_JSON:
        *(const char **)value = text.at;
        return is_json_object(text) ||
               FAIL(error, "expected a JSON object, such as '{\"temperature\": 0}'");
    case SETTING_SWITCH:
        *choice = span_choice(text, "false|true|no|yes|off|on") % 2; /* NONE stays */
        return *choice != NONE || FAIL(error, "expected true or false");
    case SETTING_CHOICE:
        *choice = span_choice(text, setting->value_name);
        return *choice != NONE || FAIL(error, "expected %s", setting->value_name);
    case SETTING_COUNT:
        return (span_to_count(text, amount) && *amount >= setting->min &&
                *amount <= setting->max) ||
               FAIL(error, "expected a whole number from %" PRId64 " to %" PRId64, setting->min,
                    setting->max);
    case SETTING_NUMBER:
    case SETTING_NUMBER_OR_INF:
        return set_number(setting, value, text, error);
    case SETTING_DURATION:
        return (units_parse_duration(text, amount) && *amount >= setting->min &&
                *amount <= YEAR_MS) ||
               FAIL(error, "expected a duration with a unit, such as 30s or 15m, up to 365d");
    case SETTING_WARMUP:
        return set_warmup(value, text, error);
    case SETTING_HEADERS:
        return set_header(value, text, error);
    case SETTING_GOODPUT:
    case SETTING_PRICE:
        return set_parts(setting, value, text, error);
    }
    return false;
}

void setting_start_over(const struct setting *setting, struct bench_group *group) {
    if (setting->type == SETTING_GOODPUT || setting->type == SETTING_PRICE)
        for (size_t i = 0; i < PART_COUNT; i++)
            *part_in((char *)group + setting->offset, &parts_of(setting)[i]) = NAN;
}

struct bench_group plan_blank_group(void) {
    struct bench_group group = {.price = PRICE_UNKNOWN};
    for (const struct setting *s = settings; s < settings + SETTING_ROWS; s++) {
        void *value = (char *)&group + s->offset;
        if (s->type == SETTING_SWITCH || s->type == SETTING_CHOICE)
            *(int *)value = NONE;
        else if (s->type == SETTING_COUNT || s->type == SETTING_DURATION)
            *(int64_t *)value = NONE;
        else if (s->type == SETTING_NUMBER || s->type == SETTING_NUMBER_OR_INF)
            *(double *)value = NAN;
        setting_start_over(s, &group);
    }
    return group;
}

static json_t *describe_choice(const char *words, int choice) {
    struct span rest = span_of(words), word = SPAN_NONE;
    for (int i = 0; i <= choice; i++)
        word = span_cut(&rest, '|');
    return word.at ? document_text(word) : NULL;
}

/* Text could be a prompt or a key, so only the numbers and switches are shown. */
static json_t *describe_extra_body(const char *text) {
    json_t *members = json_loads(text, 0, NULL), *value;
    const char *name;
    json_object_foreach(members, name, value) {
        if (!json_is_number(value) && !json_is_boolean(value))
            json_object_set_new(members, name, json_string("(not recorded)"));
    }
    return members;
}

static json_t *describe_headers(const struct pairs *headers) {
    json_t *names = headers->count ? json_array() : NULL;
    for (size_t i = 0; i < headers->count; i++)
        json_array_append_new(names, document_text(headers->items[i].name));
    return names;
}

static json_t *describe_parts(const struct setting *setting, const void *value) {
    json_t *numbers = NULL;
    for (const struct part *part = parts_of(setting); part < parts_of(setting) + PART_COUNT;
         part++) {
        double number = *part_in((void *)value, part);
        if (isnan(number))
            continue;
        numbers = numbers ? numbers : json_object();
        document_set_number(numbers, part->name, number);
    }
    return numbers;
}

/* NULL for a setting that is not set. */
static json_t *describe(const struct setting *setting, const void *value) {
    const char *const *text = value;
    const int *choice = value;
    const int64_t *amount = value;
    const double *number = value;
    const struct warmup *warmup = value;
    switch (setting->type) {
    case SETTING_NAME:
        return *text ? document_text(span_of(*text)) : NULL;
    case SETTING_FILE:
        return *text ? document_text(span_of(basename(*text))) : NULL;
    case SETTING_JSON:
        return *text ? describe_extra_body(*text) : NULL;
    case SETTING_SWITCH:
        return *choice == NONE ? NULL : json_boolean(*choice);
    case SETTING_CHOICE:
        return describe_choice(setting->value_name, *choice);
    case SETTING_COUNT:
        return *amount == NONE ? NULL : json_integer(*amount);
    case SETTING_NUMBER:
    case SETTING_NUMBER_OR_INF:
        return isnan(*number)   ? NULL
               : isinf(*number) ? json_string("inf")
                                : document_number(*number);
    case SETTING_DURATION:
        return *amount == NONE ? NULL : json_sprintf("%.15gs", (double)*amount / 1e3);
    case SETTING_WARMUP:
        if (warmup->ms)
            return json_sprintf("%.15gs", (double)warmup->ms / 1e3);
        return warmup->calls ? json_integer(warmup->calls) : NULL;
    case SETTING_HEADERS:
        return describe_headers(value);
    case SETTING_GOODPUT:
    case SETTING_PRICE:
        return describe_parts(setting, value);
    }
    return NULL;
}

json_t *settings_describe(const struct bench_group *group) {
    json_t *all = json_object();
    for (const struct setting *setting = settings; setting < settings + SETTING_ROWS; setting++) {
        json_t *value = describe(setting, (const char *)group + setting->offset);
        if (value)
            json_object_set_new(all, setting->key, value);
    }
    if (group->data_hash)
        json_object_set_new(all, "data", json_sprintf("%016" PRIx64, group->data_hash));
    return all;
}
