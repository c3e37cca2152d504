#include "call/response/limit_headers.h"

#include "core/policy/quota/allowance.h"
#include "services/quota/spend_flusher.h"

/* Each with its colon. */
struct header_names {
    struct span limit, remaining, reset;
};

#define NAME(name)                                                                                 \
    { name ": ", sizeof(name ": ") - 1 }
#define NAMES(limit, remaining, reset)                                                             \
    { NAME(limit), NAME(remaining), NAME(reset) }
#define OPENAI(unit)                                                                               \
    NAMES("x-ratelimit-limit-" unit, "x-ratelimit-remaining-" unit, "x-ratelimit-reset-" unit)
#define ANTHROPIC(unit)                                                                            \
    NAMES("anthropic-ratelimit-" unit "-limit", "anthropic-ratelimit-" unit "-remaining",          \
          "anthropic-ratelimit-" unit "-reset")

static const struct header_names openai_names[] = {OPENAI("requests"), OPENAI("tokens")},
                                 anthropic_names[] = {ANTHROPIC("requests"), ANTHROPIC("tokens")},
                                 spend_names = NAMES("x-pacer-limit-usd", "x-pacer-remaining-usd",
                                                     "x-pacer-reset-usd");

static void add_count(struct buf *headers, struct span name, int64_t count) {
    buf_add(headers, name);
    buf_add_int(headers, count);
    buf_add(headers, SPAN("\r\n"));
}

static void add_text(struct buf *headers, struct span name, const char *text) {
    buf_add(headers, name);
    buf_add_text(headers, text);
    buf_add(headers, SPAN("\r\n"));
}

static void add_time(struct buf *headers, struct span name, int64_t unix_us) {
    char time[CLOCK_TEXT_SIZE];
    clock_format(unix_us, time);
    add_text(headers, name, time);
}

/* OpenAI gives the time until the reset, and Anthropic its date. */
static void add_rate(struct buf *headers, enum api api, enum quota_key key, struct allowance rate,
                     int64_t now_us) {
    const struct header_names *names = &(api == API_MESSAGES ? anthropic_names : openai_names)[key];
    add_count(headers, names->limit, rate.limit);
    add_count(headers, names->remaining, rate.remaining);
    if (api == API_MESSAGES) {
        add_time(headers, names->reset, rate.reset_us);
        return;
    }
    buf_add(headers, names->reset);
    buf_add_thousandths(headers, (rate.reset_us - now_us + 999) / 1000);
    buf_add(headers, SPAN("s\r\n"));
}

static void add_spend(struct buf *headers, struct allowance spend) {
    add_text(headers, spend_names.limit, quota_usd_text(spend.limit).text);
    add_text(headers, spend_names.remaining, quota_usd_text(spend.remaining).text);
    add_time(headers, spend_names.reset, spend.reset_us);
}

/* For each kind, the limit that has least left, of the scopes from `first` on. */
static void add_own(struct buf *headers, const struct call *call, enum scope first) {
    int64_t now_us = clock_unix_us();
    struct allowance least[QUOTA_KEY_COUNT];
    for (enum quota_key key = 0; key < QUOTA_KEY_COUNT; key++)
        least[key].limit = NONE;
    for (enum scope scope = first; scope < SCOPE_COUNT; scope++) {
        const struct quota *quota = call->quota.reservation.quotas[scope];
        if (!quota)
            continue;
        struct use use = ledger_use(
            call->state->commons->ledger, scope == SCOPE_BILL ? SPAN_NONE : call->caller.tenant,
            scope == SCOPE_USER ? call->caller.user : SPAN_NONE, quota_time_now());
        for (enum quota_key key = 0; key < QUOTA_KEY_COUNT; key++)
            least[key] = allowance_tighter(least[key], quota_allowance(quota, &use, key, now_us));
    }
    for (enum quota_key key = QUOTA_REQUESTS; key <= QUOTA_TOKENS; key++)
        if (least[key].limit != NONE)
            add_rate(headers, call->api, key, least[key], now_us);
    struct allowance spend = allowance_tighter(least[QUOTA_DAY], least[QUOTA_MONTH]);
    if (spend.limit != NONE)
        add_spend(headers, spend);
}

static void add_without_rates(struct buf *headers, struct span lines) {
    while (lines.len) {
        const char *from = lines.at;
        struct span line = span_cut(&lines, '\n');
        if (!span_starts(line, "x-ratelimit-") && !span_starts(line, "anthropic-ratelimit-"))
            buf_add(headers, (struct span){from, line.len + 1});
    }
}

static bool limits_rate(const struct quota *quota) {
    return quota && (quota->requests_per_minute != NONE || quota->tokens_per_minute != NONE);
}

void limit_headers_add(struct buf *headers, const struct call *call, struct span upstream_lines) {
    const struct quota *const *quotas = call->quota.reservation.quotas;
    if (limits_rate(quotas[SCOPE_TENANT]) || limits_rate(quotas[SCOPE_USER]))
        add_without_rates(headers, upstream_lines);
    else
        buf_add(headers, upstream_lines);
    /* A backend may hand these on to its tenant, so the whole bill shows only for want of other
     * limits. */
    if (quotas[SCOPE_TENANT] || quotas[SCOPE_USER])
        add_own(headers, call, SCOPE_TENANT);
    else if (quotas[SCOPE_BILL] && !(call->caller.key && call->caller.key->tenant))
        add_own(headers, call, SCOPE_BILL);
}
