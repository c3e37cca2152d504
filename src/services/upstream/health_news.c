#include "services/upstream/health_news.h"

static int note_sign(const struct health_news *news, enum sign sign) {
    const struct target *target = news->target;
    return health_note_sign(news->health, target->replica, &target->model->upstream->breaker, sign,
                            news->started_at, news->now);
}

/* The times of one that continues an answer cover earlier attempts too. */
static void note_speed(const struct health_news *news, enum measure measure, int64_t sample) {
    if (!news->target->continues)
        health_note_speed(news->health, news->workload, measure, sample,
                          news->target->reason == REASON_PROBE, news->now);
}

int health_hear_start(const struct health_news *news, bool streams, int64_t wait) {
    note_speed(news, streams ? MEASURE_FIRST_CONTENT : MEASURE_WHOLE_REPLY, wait);
    return streams ? note_sign(news, SIGN_BEGAN) : 0;
}

int health_hear_end(const struct health_news *news, const struct blame_facts *facts, int64_t tpot) {
    if (facts->outcome == OUTCOME_OK || facts->outcome == OUTCOME_REJECTED) {
        if (tpot != NONE)
            note_speed(news, MEASURE_TPOT, tpot);
        return note_sign(news, SIGN_COMPLETED);
    }
    if (!blame_is_models(facts))
        return 0;
    int64_t busy_ms = blame_busy_ms(facts);
    if (busy_ms != NONE)
        health_note_busy(news->health, news->target->replica, clock_after_ms(news->now, busy_ms));
    return note_sign(news, facts->has_content && facts->streams ? SIGN_BROKE : SIGN_FAILED);
}

bool health_hear_refusal(const struct health_news *news, enum error_class class, int status,
                         int64_t retry_after_ms) {
    enum { LEAST_PAUSE_MS = 1000, LONGEST_PAUSE_MS = 60000 };
    const struct upstream *upstream = news->target->model->upstream;
    /* A forwarded key's rate limit is its caller's alone. */
    bool limits_all = class == ERROR_RATE_LIMIT && !upstream->forward_auth;
    if (limits_all && upstream->has_accounts) {
        int64_t pause_ms = MIN(MAX(retry_after_ms, LEAST_PAUSE_MS), LONGEST_PAUSE_MS);
        health_note_busy(news->health, news->target->replica, clock_after_ms(news->now, pause_ms));
        struct health_view view = health_look(news->health, news->workload, true, news->now);
        limits_all = (view.busy | view.down) == ALL_REPLICAS >> (64 - upstream->replica_count);
    }
    return limits_all || status == 503 || status == 529;
}
