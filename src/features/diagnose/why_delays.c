/* The causes that each hold one part of a call's time: in the engine, at the provider, in the
 * stream, between attempts, and in the caller's hands. */
#include <math.h>

#include "features/diagnose/why_study.h"

#define KV_FULL 0.85

/* A share of calls that is worth telling, whatever time it adds. */
#define NOTABLE_SHARE 0.1

static const char *upstream_of(const struct why_finding *f) {
    return f->upstream ? f->upstream : "the upstream";
}

static const char *model_of(const struct why_finding *f) {
    return f->model ? f->model : "the model";
}

static bool find_kv_pressure(struct study *study, struct shift waiting) {
    struct shift use = study_waste(study, M_KV_USE), evicted = study_waste(study, M_PREEMPTIONS);
    if (!(use.after >= KV_FULL && waiting.after >= 0.5) && !(evicted.rose && use.after >= 0.5))
        return false;
    struct effect effect = {study->start_ms + study->whole_ms + study->stall_ms + study->pace_ms,
                            .is_early = true};
    struct why_finding *f = study_find(study, CAUSE_KV_PRESSURE, effect, M_MODEL_TIME,
                                       cohort_mean(&study->cohort, M_MODEL_TIME, USUAL));
    if (!f)
        return false;
    study->start_ms = study->whole_ms = study->stall_ms = study->pace_ms = 0;
    f->evidence = study_say(
        study, "The KV cache of %s is %s full%s. %s requests wait for room%s.", upstream_of(f),
        SHARE(use.after), study_against(study, SHARE(use.before)), RATE(waiting.after),
        evicted.after > 0 ? ", and running ones are preempted and computed again" : "");
    f->check = "Look at how much KV memory the engine has, and at who else uses it.";
    return true;
}

/* Without the engine's own word, a queue there shows as waits that follow the calls in flight. But
 * any slowdown leaves more in flight. Only a queue comes with more work, or with waits that follow
 * even the chance ups and downs from one call to the next. */
static bool follows_load(const struct study *study, struct shift in_flight) {
    const struct cohort *cohort = &study->cohort;
    return in_flight.rose && in_flight.after >= 2 * in_flight.before &&
           cohort_fit(cohort, M_IN_FLIGHT, M_WAIT, SUSPECT).correlation >= 0.75 &&
           (cohort_moves_in_step(cohort, M_IN_FLIGHT, M_WAIT) || study_has_more_work(study));
}

void why_find_engine(struct study *study) {
    struct shift waiting = study_waste(study, M_ENGINE_WAITING);
    struct shift queued = study_waste(study, M_ENGINE_QUEUE);
    struct shift in_flight = cohort_shift(&study->cohort, M_IN_FLIGHT);
    if (study->comparison == WHY_STANDING)
        study->start_ms =
            fmin(shift_excess(queued), cohort_mean(&study->cohort, M_MODEL_TIME, SUSPECT));
    if (find_kv_pressure(study, waiting))
        return;
    struct effect effect = {study->start_ms + study->whole_ms, .is_early = true};
    bool is_measured = waiting.coverage > 0;
    bool has_queue = queued.coverage > 0
                         ? queued.change >= effect.ms / 3 || (waiting.after >= 1 && waiting.rose)
                         : waiting.after >= 0.5;
    if (is_measured ? !has_queue : !follows_load(study, in_flight))
        return;
    struct why_finding *f = study_find(study, CAUSE_ENGINE_QUEUE, effect, M_WAIT,
                                       cohort_mean(&study->cohort, M_WAIT, USUAL));
    if (!f)
        return;
    study->start_ms = study->whole_ms = 0;
    if (is_measured)
        f->evidence = study_say(
            study, "%s requests wait inside the engine of %s%s.%s", RATE(waiting.after),
            upstream_of(f), study_against(study, RATE(waiting.before)),
            queued.after > 0 ? study_say(study, " It reports waits of %s.", MS(queued.after)) : "");
    else
        f->evidence = study_say(study,
                                "The wait for %s grows with the calls in flight there, which are "
                                "%s%s. It gave no metrics to confirm a queue.",
                                upstream_of(f), RATE(in_flight.after),
                                study_against(study, RATE(in_flight.before)));
    f->check = study_has_other_clients(study)
                   ? "The engine holds more requests than pacer sent it. Look for traffic that "
                     "reaches it past pacer."
                   : "Look at the engine's limit on its batch size.";
}

/* A slower pace shows in whole replies as more time for each token. */
static bool whole_replies_crawl(const struct study *study, struct shift *pace) {
    struct line usual = cohort_fit(&study->cohort, M_OUTPUT, M_WHOLE, USUAL);
    struct line suspect = cohort_fit(&study->cohort, M_OUTPUT, M_WHOLE, SUSPECT);
    struct shift whole = study_model(study, M_WHOLE);
    double tokens = cohort_mean(&study->cohort, M_OUTPUT, SUSPECT);
    if (!(study->whole_ms > 0 && suspect.correlation >= 0.5 &&
          (suspect.slope - usual.slope) * tokens >= 0.6 * whole.change))
        return false;
    if (!pace->rose)
        *pace = (struct shift){.before = fmax(usual.slope, 0), .after = suspect.slope};
    return true;
}

static void find_slow_decode(struct study *study) {
    struct shift pace = study_model(study, M_TPOT), running = study_model(study, M_ENGINE_RUNNING);
    if (whole_replies_crawl(study, &pace)) {
        study->pace_ms += study->whole_ms;
        study->whole_ms = 0;
    }
    struct why_finding *f =
        study_find(study, CAUSE_SLOW_DECODE, (struct effect){.ms = study->pace_ms},
                   pace.rose ? M_TPOT : NONE, pace.before);
    if (!f)
        return;
    bool knows_usual = pace.before > 0; /* whole replies of one length do not tell it */
    f->evidence = study_say(
        study, "Each token of %s takes %s%s.%s", model_of(f), MS(pace.after),
        knows_usual ? study_against(study, MS(pace.before)) : "",
        running.rose ? study_say(study, " Its engine runs %s requests at once, up from %s.",
                                 RATE(running.after), RATE(running.before))
                     : "");
    f->check = "Look at the load on the engine, or at the provider's status page.";
}

static void find_provider_slow(struct study *study) {
    struct shift silence = study_waste(study, M_SILENCE);
    int measure = study->start_ms >= study->whole_ms ? M_START : M_WHOLE;
    struct shift wait = study_model(study, measure);
    double answering_ms = study->start_ms + study->whole_ms;
    bool was_left = shift_excess(silence) > answering_ms;
    struct effect effect = {answering_ms + shift_excess(silence), .is_early = true};
    struct why_finding *f = study_find(study, CAUSE_PROVIDER_SLOW, effect,
                                       was_left ? M_SILENCE : measure, was_left ? 0 : wait.before);
    if (!f)
        return;
    f->check = "Look at the provider's status page, and at the network on the way to it.";
    if (was_left) {
        f->model = f->upstream = NULL; /* those are the backup's */
        f->evidence = study_say(study,
                                "Calls lose %s to a model that stays silent%s. Then another "
                                "attempt answers.",
                                MS(silence.after), study_against(study, MS(silence.before)));
        return;
    }
    f->evidence = study_say(
        study, "%s on %s takes %s to %s%s. Neither a queue nor the prompt explains it.",
        model_of(f), upstream_of(f), MS(wait.after),
        measure == M_START ? "its first token" : "reply", study_against(study, MS(wait.before)));
}

static void find_stalls(struct study *study) {
    struct shift stalled = study_waste(study, M_STALLED);
    struct effect effect = {study->stall_ms, .is_plain = study->stall_ms > 0 &&
                                                         shift_excess(stalled) >= NOTABLE_SHARE};
    struct why_finding *f = study_find(study, CAUSE_STALLS, effect, PART_STALL, 0);
    if (!f)
        return;
    double pause_ms = study->sides[SUSPECT].part_ms[PART_STALL] / stalled.after / stalled.coverage;
    f->evidence = study_say(study, "%s of streams from %s pause in mid-answer%s. A pause lasts %s.",
                            SHARE(stalled.after), model_of(f),
                            study_against(study, SHARE(stalled.before)), MS(pause_ms));
    f->check = "On your own engine, look for long prompts that block the batch, and whether "
               "chunked prefill is on.";
}

static void find_buffered_stream(struct study *study) {
    struct shift buffered = study_waste(study, M_BUFFERED);
    bool is_standing = study->comparison == WHY_STANDING;
    if (shift_excess(buffered) < (is_standing ? 3 : 1.5) * NOTABLE_SHARE)
        return;
    struct shift first = cohort_shift(&study->cohort, PART_FIRST_TOKEN);
    struct effect effect = {fmax(first.change, 0), .is_early = true, .is_plain = true};
    struct why_finding *f = study_find(study, CAUSE_BUFFERED_STREAM, effect, M_BUFFERED, 0);
    f->evidence = study_say(
        study, "%s of streams from %s arrive all at once or in blocks%s. The first text takes %s.",
        SHARE(buffered.after), upstream_of(f), study_against(study, SHARE(buffered.before)),
        MS(first.after));
    f->check =
        "Something between pacer and the model holds the stream back. Look for buffering "
        "(in nginx, proxy_buffering), compression, or a content filter that works in blocks.";
}

static const char *retry_check(struct span outcome) {
    if (span_is(outcome, "rate_limited"))
        return "Look at the account's rate limits, and at who else uses its key.";
    if (span_is(outcome, "rejected"))
        return "Answers fail the accept checks. Look at the prompt, and at which model passes.";
    return "Look at the upstream's own log or status page. pacer trace lists each attempt.";
}

static void find_retry_loop(struct study *study) {
    struct shift failed = study_waste(study, M_FAILED_ATTEMPTS);
    if (!failed.rose)
        return;
    struct shift lost = study_waste(study, M_RETRYING);
    double usd = shift_excess(study_waste(study, M_WASTED_USD));
    double notable = study->comparison == WHY_STANDING ? 2 * NOTABLE_SHARE : NOTABLE_SHARE;
    struct effect effect = {
        fmax(lost.change, 0),
        .is_early = true,
        .usd = usd,
        .cost_share = study->sides[USUAL].cost_usd > 0 ? usd / study->sides[USUAL].cost_usd : 0,
        .failures = fmin(shift_excess(study_waste(study, M_FAILED)), failed.change),
        .is_plain = failed.change >= notable};
    struct why_finding *f = study_find(study, CAUSE_RETRY_LOOP, effect, M_FAILED_ATTEMPTS, 0);
    if (!f)
        return;
    const char *outcome =
        study_name(study, cohort_leader(&study->cohort, L_DETAIL, M_FAILED_ATTEMPTS, 0).name);
    f->evidence = study_say(
        study,
        "For every 100 calls, %s attempts fail%s. Most end as %s. Trying again takes %s a call.",
        NUMBER(100 * failed.after), study_against(study, NUMBER(100 * failed.before)),
        outcome ? outcome : "errors", MS(lost.after));
    f->detail = outcome;
    f->check = retry_check(span_of(outcome));
}

static void find_slow_client(struct study *study) {
    struct shift client = study_waste(study, PART_CLIENT);
    bool uploads = 2 * study_waste(study, M_UPLOAD).change > client.change;
    struct effect effect = {shift_excess(client), .is_early = uploads};
    struct why_finding *f =
        study_find(study, CAUSE_SLOW_CLIENT, effect, PART_CLIENT, client.before);
    if (!f)
        return;
    f->model = f->upstream = NULL;
    f->evidence = study_say(study, "pacer waits %s for the client to %s%s.", MS(client.after),
                            uploads ? "send its request" : "read the answer",
                            study_against(study, MS(client.before)));
    f->check = uploads ? "Look at the network between the application and pacer, and for large "
                         "files in requests."
                       : "Look for slow work in the loop that reads the answer, and for a slow "
                         "proxy in front of pacer.";
}

static void find_slow_app(struct study *study) {
    struct shift app = cohort_shift(&study->cohort, PART_APP);
    struct effect effect = {shift_excess(app), .is_early = true};
    struct why_finding *f = study_find(study, CAUSE_SLOW_TOOL, effect, PART_APP, app.before);
    if (!f)
        return;
    f->model = f->upstream = NULL;
    f->evidence = study_say(study, "The application works for %s before it calls%s.", MS(app.after),
                            study_against(study, MS(app.before)));
    f->check = "Look at its tools and retrieval. Report them as spans of a run to see which.";
}

void why_find_delays(struct study *study) {
    find_slow_decode(study);
    find_provider_slow(study);
    find_stalls(study);
    find_buffered_stream(study);
    find_retry_loop(study);
    find_slow_client(study);
    find_slow_app(study);
}
