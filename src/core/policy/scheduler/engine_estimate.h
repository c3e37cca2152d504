/* engine_estimate.h: what is known of one replica's engine, from what it tells and from what it
 * does with pacer's requests: its speed, and how much it holds. Pure: the time is passed in, and
 * the caller does the locking. Times are nanoseconds. Zeroed, it knows nothing. */
#pragma once
#include "core/policy/scheduler/cost_history.h"
#include "core/policy/scheduler/engine_facts.h"

enum { TOLD_KEPT = 3 };

struct occupancy {
    int64_t requests, tokens;
};

struct engine_estimate {
    struct cost_model costs;
    struct cost_history history;
    struct work work;  /* done since `work_from` */
    int64_t work_from; /* 0 while the engine has nothing of pacer's to do */
    int64_t samples;
    double steps;       /* since the start: a clock that stands still while the engine does */
    double step_credit; /* how far that clock may still advance; see replica_survey.c */
    double tried_load;  /* the most requests of late for which a step was timed */
    struct first_token {
        int64_t took, at, input_tokens;
        bool is_protected;
    } quickest;
    int64_t lone_ttfts[TOLD_KEPT], lone_count; /* of the latest prompts with hardly any ahead */
    double intake;                             /* prompt load of late, fading */
    int64_t intake_at;

    int64_t told_slots, kv_tokens; /* or 0 */
    /* By its latest pages, how far its own count of requests and tokens is above pacer's. */
    int64_t more_requests[TOLD_KEPT], more_tokens[TOLD_KEPT], told_count;

    int64_t longest_prompt[2];         /* that it has taken in, of each kind */
    int64_t most_running, most_tokens; /* ever */
    struct occupancy full; /* what ran when no more could start; each 0 if that was not the cause */
    int64_t full_time;
    bool was_full_again;
};

/* The two kinds of prompt are priced apart, as one may be read from a prefix cache, or be counted
 * wrongly, and the other not. */
static inline enum work_unit prompt_unit(bool is_protected) {
    return is_protected ? WORK_SECOND_PROMPT_TOKENS : WORK_PROMPT_TOKENS;
}

/* The constant part keeps a crowd of tiny prompts from counting as nothing. */
static inline int64_t prompt_load(int64_t tokens, int64_t prompts) {
    return tokens + 256 * prompts;
}

/* Ends a sample of `work`, which was all done by `until`. */
void engine_estimate_sample(struct engine_estimate *engine, int64_t in_flight, int64_t until);
/* Starts it anew, as the engine has done work that could not be counted. */
void engine_estimate_drop_sample(struct engine_estimate *engine, int64_t now);
/* `ahead`: the other prompts that were waiting when it was sent. */
void engine_estimate_note_first_token(struct engine_estimate *engine, struct first_token seen,
                                      int64_t ahead);
/* At that moment pacer had from `least` to `most` there, as prompts may be on their way. */
void engine_estimate_note_facts(struct engine_estimate *engine, const struct engine_facts *facts,
                                struct occupancy least, struct occupancy most);
void engine_estimate_note_running(struct engine_estimate *engine, struct occupancy running);
/* A prompt has waited through many steps, in which no more than `running` ran. Its
 * `requests` are 0 if streams were set aside, which only a lack of memory causes. False if
 * the engine has held more before, so that the wait has another cause. */
bool engine_estimate_note_full(struct engine_estimate *engine, struct occupancy running,
                               int64_t waiting_tokens, int64_t now);

/* Whether the model has been fitted to prompts of about this size. A short one's time is mostly
 * fixed, and says little of a long one's. */
bool engine_knows_prompt(const struct engine_estimate *engine, int64_t tokens, bool is_protected);
double engine_prompt_time(const struct engine_estimate *engine, double tokens, bool is_protected);
double engine_step_time(const struct engine_estimate *engine, double streams, double context);
/* The part of a first token's time that is not the engine's work, such as the network's. */
double engine_latency(const struct engine_estimate *engine);
/* The time to a first token with no queue, as it is now. */
double engine_lone_ttft(const struct engine_estimate *engine);
/* The prompt load that it took in during about the last second, or the last such time. */
double engine_recent_intake(const struct engine_estimate *engine, int64_t now);
/* The requests and the tokens that it can hold for pacer; each is INT32_MAX while unknown. */
struct occupancy engine_capacity(const struct engine_estimate *engine);
/* Whether a capacity that was only inferred is due to be tested again. */
bool engine_capacity_is_in_doubt(const struct engine_estimate *engine, int64_t now);
