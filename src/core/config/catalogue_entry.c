/* Reads one model of LiteLLM's price list, whose member names are a rate and its conditions, as in
 * output_cost_per_token_above_272k_tokens_flex. */
#include "core/config/catalogue.h"

#include <stdlib.h>
#include <time.h>

enum { CARDS_MAX = 32 };

/* The rates that are listed for one occasion; NAN where none is. */
struct card {
    struct occasion when;
    double rates[RATE_KINDS];
};

struct reading {
    struct card cards[CARDS_MAX]; /* the first has no condition */
    size_t count;
    struct span *fault;
};

/* One that starts as another does stands first. */
static const struct {
    const char *name;
    enum rate rate;
} rate_names[] = {{"input_cost_per_token", RATE_OF_INPUT},
                  {"output_cost_per_token", RATE_OF_OUTPUT},
                  {"cache_read_input_token_cost", RATE_OF_CACHED_INPUT},
                  {"cache_creation_input_token_cost_above_1hr", RATE_OF_CACHE_WRITE_1H},
                  {"cache_creation_input_token_cost_above_12hr", RATE_OF_CACHE_WRITE_1H},
                  {"cache_creation_input_token_cost", RATE_OF_CACHE_WRITE},
                  {"input_cost_per_audio_token", RATE_OF_AUDIO_INPUT},
                  {"input_cost_per_image_token", RATE_OF_IMAGE_INPUT},
                  {"output_cost_per_audio_token", RATE_OF_AUDIO_OUTPUT},
                  {"output_cost_per_image_token", RATE_OF_IMAGE_OUTPUT},
                  {"output_cost_per_reasoning_token", RATE_OF_REASONING}};

static const char *const tier_endings[] = {[SERVICE_FLEX] = "_flex",
                                           [SERVICE_BATCH] = "_batches",
                                           [SERVICE_BALANCED] = "_balanced",
                                           [SERVICE_PRIORITY] = "_priority",
                                           [SERVICE_ULTRAFAST] = "_ultrafast"};

/* False if it has a condition that pacer does not know. */
static bool read_conditions(struct span ending, struct occasion *when) {
    if (span_starts(ending, "_above_")) {
        struct span rest = span_after(ending, strlen("_above_"));
        int64_t thousands;
        if (!span_to_count(span_cut(&rest, 'k'), &thousands) || thousands > 1000000 ||
            !span_starts(rest, "_tokens"))
            return false;
        when->input = thousands * 1000;
        ending = span_after(rest, strlen("_tokens"));
    }
    int tier = span_index(ending, tier_endings, COUNT(tier_endings));
    when->service.tier = (uint8_t)MAX(tier, 0);
    return !ending.len || tier != NONE;
}

static struct card *card_for(struct reading *r, struct occasion when) {
    for (struct card *card = r->cards; card < r->cards + r->count; card++)
        if (card->when.service.tier == when.service.tier && card->when.input == when.input &&
            card->when.is_off_peak == when.is_off_peak && card->when.unix_s == when.unix_s)
            return card;
    if (r->count == CARDS_MAX)
        return NULL;
    struct card *card = &r->cards[r->count++];
    card->when = when;
    for (int rate = 0; rate < RATE_KINDS; rate++)
        card->rates[rate] = NAN;
    return card;
}

static void read_rates(struct reading *r, const struct jnode *object, struct occasion common) {
    JNODE_EACH_KEY(key, object) {
        struct span name = jnode_inner(key);
        size_t row = 0;
        while (row < COUNT(rate_names) && !span_starts(name, rate_names[row].name))
            row++;
        struct occasion when = common;
        if (row == COUNT(rate_names) || !jnode_is_set(jnode_value(key)) ||
            !read_conditions(span_after(name, strlen(rate_names[row].name)), &when))
            continue;
        /* Rounded, so that 3e-07 a token comes to the very 0.3 that a person would type. */
        double usd = round(jnode_number(jnode_value(key)) * 1e15) / 1e9;
        struct card *card = card_for(r, when);
        if (!(usd >= 0 && usd <= 1e6))
            *r->fault = name;
        else if (card && (usd > 0 || rate_names[row].rate <= RATE_OF_CACHED_INPUT))
            card->rates[rate_names[row].rate] = usd; /* another 0 means that there is no such fee */
    }
}

static int64_t read_time(const struct jnode *string) {
    char text[32];
    struct tm time = {0};
    snprintf(text, sizeof text, "%.*s", SPAN_ARG(jnode_inner(string)));
    return strptime(text, "%Y-%m-%dT%H:%M:%S", &time) ? (int64_t)timegm(&time) : INT32_MAX;
}

static void read_cards(struct reading *r, const struct jnode *json) {
    card_for(r, (struct occasion){0});
    read_rates(r, json, (struct occasion){0});
    JNODE_EACH(band, jnode_get(json, "tiered_pricing")) {
        int64_t from = jnode_count(jnode_first(jnode_get(band, "range")));
        read_rates(r, band, (struct occasion){.input = MAX(from, 0)});
    }
    read_rates(r, jnode_get(json, "off_peak_pricing"), (struct occasion){.is_off_peak = true});
    JNODE_EACH(change, jnode_get(json, "scheduled_pricing"))
        read_rates(r, change,
                   (struct occasion){.unix_s = read_time(jnode_get(change, "effective_at"))});
}

/* So that a card follows all those whose conditions its own imply. */
static int by_generality(const void *left, const void *right) {
    const struct occasion *a = &((const struct card *)left)->when;
    const struct occasion *b = &((const struct card *)right)->when;
    const int64_t orders[][2] = {{a->unix_s, b->unix_s},
                                 {a->is_off_peak, b->is_off_peak},
                                 {a->service.tier, b->service.tier},
                                 {a->input, b->input}};
    for (size_t i = 0; i < COUNT(orders); i++)
        if (orders[i][0] != orders[i][1])
            return COMPARE(orders[i][0], orders[i][1]);
    return 0;
}

/* Its factors are what the more general ones leave to do. */
static void add_adjustment(const struct price *price, struct price_details *details,
                           const struct card *card) {
    struct occasion example = card->when;
    example.input += example.input > 0;
    struct rates before = price_rates(price, &example);
    struct adjustment *adjustment = &details->adjustments[details->adjustment_count++];
    adjustment->when = card->when;
    for (enum rate rate = 0; rate < RATE_KINDS; rate++) {
        double inherited = rate > RATE_OF_OUTPUT ? adjustment->factors[price_parent(rate)] : 1;
        bool is_listed = !isnan(card->rates[rate]) && before.of[rate] > 0;
        adjustment->factors[rate] = is_listed ? card->rates[rate] / before.of[rate] : inherited;
    }
}

static void add_surcharge(struct price_details *details, struct service service,
                          const struct jnode *factor) {
    if (!(jnode_number(factor) > 0))
        return;
    struct adjustment *adjustment = &details->adjustments[details->adjustment_count++];
    adjustment->when.service = service;
    for (int rate = 0; rate < RATE_KINDS; rate++)
        adjustment->factors[rate] = jnode_number(factor);
}

static int64_t read_half_hour(struct span clock) {
    int64_t hours, minutes;
    bool is_time = span_to_count(span_cut(&clock, ':'), &hours) && span_to_count(clock, &minutes);
    return is_time ? (hours % 24 * 2 + minutes % 60 / 30) : NONE;
}

/* "16:30-00:30". One that ends as it starts is the whole day. */
static uint64_t read_hours(const struct jnode *string) {
    struct span rest = jnode_inner(string);
    int64_t at = read_half_hour(span_cut(&rest, '-')), end = read_half_hour(rest);
    uint64_t bits = 0;
    for (; at != NONE && end != NONE && (!bits || at != end); at = (at + 1) % HALF_HOURS_A_DAY)
        bits |= UINT64_C(1) << at;
    return bits;
}

static void read_window(const struct jnode *window, uint64_t week[7]) {
    const struct jnode *hours = jnode_get(window, "hours_utc");
    const struct jnode *weekdays = jnode_get(window, "weekdays");
    uint64_t bits = read_hours(hours);
    JNODE_EACH(range, hours)
        bits |= read_hours(range);
    for (int day = 0; day < 7; day++) {
        bool is_among = !weekdays;
        JNODE_EACH(weekday, weekdays)
            is_among |= jnode_count(weekday) == day + 1;
        week[day] |= is_among ? bits : 0;
    }
}

static void read_fees(const struct jnode *json, struct span key, struct price_details *details) {
    const struct jnode *searches = jnode_get(json, "search_context_cost_per_query");
    const struct jnode *off_peak = jnode_get(json, "off_peak_pricing");
    bool is_sonar = span_starts(key, "perplexity/"); /* whose default context is the low one */
    double each = jnode_number(
        jnode_get(searches, is_sonar ? "search_context_size_low" : "search_context_size_medium"));
    double per_thousand = jnode_number(jnode_get(json, "file_search_cost_per_1k_calls"));
    details->web_search = each >= 0 ? each : NAN;
    details->file_search = per_thousand >= 0 ? per_thousand / 1000 : NAN;
    details->always_searches = each > 0 && (is_sonar || span_contains(key, "-search-"));
    read_window(off_peak, details->off_peak);
    JNODE_EACH(window, jnode_get(off_peak, "windows"))
        read_window(window, details->off_peak);
}

static bool read_price(struct catalogue_entry *entry, const struct jnode *json,
                       struct arena *memory, struct span *fault) {
    struct reading r = {.fault = fault};
    struct span key = span_of(entry->key);
    read_cards(&r, json);
    const double *base = r.cards[0].rates;
    entry->price = PRICE_UNKNOWN;
    /* The list has 0 for much that it has no price for. */
    if (fault->at || isnan(base[RATE_OF_INPUT]) ||
        (base[RATE_OF_INPUT] == 0 && !(base[RATE_OF_OUTPUT] > 0) && !span_ends(key, ":free")))
        return !fault->at;
    const struct jnode *surcharges = jnode_get(json, "provider_specific_entry");
    size_t adjustments = r.count - 1 + (surcharges ? 2 : 0);
    struct price_details *details =
        arena_alloc(memory, sizeof *details + adjustments * sizeof(struct adjustment));
    if (!details)
        return false;
    struct price *price = &entry->price;
    *price = (struct price){.input = base[RATE_OF_INPUT],
                            .cached_input = base[RATE_OF_CACHED_INPUT],
                            .cache_write = base[RATE_OF_CACHE_WRITE],
                            .cache_write_1h = base[RATE_OF_CACHE_WRITE_1H],
                            .output = base[RATE_OF_OUTPUT]};
    /* An image model may have no price for text. */
    if (isnan(price->output) && (entry->embeds || !isnan(base[RATE_OF_IMAGE_OUTPUT])))
        price->output = entry->embeds ? 0 : base[RATE_OF_IMAGE_OUTPUT];
    price_complete(price, NULL, false);
    price->is_typed = false;
    price->details = details;
    for (enum rate rate = 0; rate < RATE_KINDS; rate++) {
        double parent = price_parent(rate) == RATE_OF_OUTPUT ? price->output : price->input;
        details->ratios[rate] = parent > 0 ? base[rate] / parent : NAN;
    }
    details->writes_cache_unasked = price->cache_write > price->input && span_contains(key, "gpt-");
    read_fees(json, key, details);
    qsort(r.cards + 1, r.count - 1, sizeof r.cards[0], by_generality);
    for (size_t i = 1; i < r.count; i++)
        add_adjustment(price, details, &r.cards[i]);
    add_surcharge(details, (struct service){.is_in_us = true}, jnode_get(surcharges, "us"));
    add_surcharge(details, (struct service){.is_fast = true}, jnode_get(surcharges, "fast"));
    return true;
}

static bool says(const struct jnode *json, const char *name, bool value) {
    return jnode_has_type(jnode_get(json, name), value ? J_TRUE : J_FALSE);
}

/* Low to high are not listed, but taken by all that take any effort. */
static unsigned read_efforts(const struct jnode *json, struct span key) {
    const struct jnode *levels = jnode_get(json, "reasoning_effort_levels");
    unsigned efforts = EFFORT_BIT(EFFORT_LOW) | EFFORT_BIT(EFFORT_MEDIUM) | EFFORT_BIT(EFFORT_HIGH);
    unsigned listed = 0;
    JNODE_EACH(level, levels) {
        int effort = jnode_index(level, effort_names, EFFORT_COUNT);
        listed |= effort == NONE ? 0 : EFFORT_BIT(effort);
    }
    if (levels || !says(json, "supports_reasoning", true))
        return listed;
    bool takes_any = says(json, "supports_output_config", true) || span_starts(key, "openai/");
    JNODE_EACH_KEY(member, json) {
        struct span name = jnode_inner(member);
        if (!span_ends(name, "_reasoning_effort") || !span_is(span_cut(&name, '_'), "supports"))
            continue;
        int effort = span_index(span_cut(&name, '_'), effort_names, EFFORT_COUNT);
        unsigned bit = effort == NONE ? 0 : EFFORT_BIT(effort);
        efforts = jnode_value(member)->type == J_TRUE ? efforts | bit : efforts & ~bit;
        takes_any |= bit != 0;
    }
    return takes_any ? efforts : 0;
}

static struct abilities read_abilities(const struct jnode *json, struct span key) {
    bool is_claude = span_contains(key, "claude");
    int usual =
        jnode_index(jnode_get(json, "default_reasoning_effort"), effort_names, EFFORT_COUNT);
    struct abilities a = {
        .efforts = (uint8_t)read_efforts(json, key),
        .default_effort = (uint8_t)(usual != NONE                               ? usual
                                    : is_claude || span_contains(key, "gemini") ? EFFORT_HIGH
                                                                                : EFFORT_MEDIUM),
        .always_thinks = says(json, "thinking_always_on", true),
        .thinks_between_tools = says(json, "supports_between_tools_thinking", true),
        .refuses_sampling = says(json, "supports_sampling_params", false),
        .refuses_prefill = says(json, "supports_assistant_prefill", false),
        .refuses_forced_tool = says(json, "supports_forced_tool_use", false)};
    a.thinks_unasked = a.always_thinks || says(json, "thinking_on_by_default", true) ||
                       (!is_claude && a.efforts && a.default_effort != EFFORT_NONE);
    return a;
}

static int64_t read_limit(const struct jnode *json, const char *name) {
    int64_t tokens = jnode_count(jnode_get(json, name));
    return tokens > 0 && tokens <= 1000000000 ? tokens : NONE;
}

static double read_factor(const struct jnode *json, const char *name) {
    double factor = jnode_number(jnode_get(json, name));
    return factor > 0 ? factor : 1;
}

/* In all that the reading above takes from a name. */
static bool are_named_alike(const char *one, const char *other) {
    static const char *const marks[] = {"claude", "gemini", "gpt-", "-search-", ":free"};
    for (size_t i = 0; i < COUNT(marks); i++)
        if (!strstr(one, marks[i]) != !strstr(other, marks[i]))
            return false;
    return true;
}

bool catalogue_entry_read(struct catalogue_entry *entry, const struct jnode *json,
                          const struct catalogue_entry *like, struct arena *memory,
                          struct span *fault) {
    if (like && are_named_alike(entry->key, like->key)) {
        struct named own = {entry->key, entry->index};
        *entry = *like;
        entry->key = own.name;
        entry->index = own.index;
        return true;
    }
    entry->embeds = jnode_is(jnode_get(json, "mode"), "embedding");
    entry->max_input_tokens = read_limit(json, "max_input_tokens");
    entry->max_output_tokens = entry->embeds ? NONE : read_limit(json, "max_output_tokens");
    entry->us_host_factor = read_factor(json, "regional_processing_uplift_multiplier_us");
    entry->eu_host_factor = read_factor(json, "regional_processing_uplift_multiplier_eu");
    entry->regional_factor = read_factor(json, "regional_endpoint_uplift_multiplier");
    entry->abilities = read_abilities(json, span_of(entry->key));
    return read_price(entry, json, memory, fault);
}
