/* health.h: what all loops have learned of one model: a breaker for each replica, its speed, how it
 * counts tokens, and which edits it refuses.
 * Any thread, behind a short lock. Counted by the states that share it.
 * Speed is kept apart for each workload (a workflow, as a hash), since one with long prompts says
 * little about one with short ones. */
#pragma once
#include "core/policy/routing/breaker.h"
#include "core/policy/routing/speed.h"
#include "core/tokens/calibration.h"

struct health;

struct health *health_new(size_t replica_count);
struct health *health_hold(struct health *health);
void health_release(struct health *health); /* accepts NULL */

struct health_view health_look(struct health *health, uint64_t workload, bool streams, int64_t now);

/* The replica that this call should probe, as its breaker is open; or NONE. */
int health_claim_replica_probe(struct health *health, const struct breaker_settings *settings,
                               int64_t now);
/* Whether this call should go to the model though it was slow, to see if it still is. */
bool health_claim_speed_probe(struct health *health, uint64_t workload, int64_t interval_ms,
                              int64_t now);

/* Returns +1 if that opened the breaker, -1 if it closed it, else 0. */
int health_note_sign(struct health *health, size_t replica, const struct breaker_settings *settings,
                     enum sign sign, int64_t attempt_started_at, int64_t now);
void health_note_busy(struct health *health, size_t replica, int64_t until);

enum measure { MEASURE_FIRST_CONTENT, MEASURE_WHOLE_REPLY, MEASURE_TPOT, MEASURE_COUNT };
void health_note_speed(struct health *health, uint64_t workload, enum measure measure,
                       int64_t sample, bool from_probe, int64_t now);

void health_note_usage(struct health *health, const struct lesson *lesson);
/* What to scale the estimate of such a text by. */
int64_t health_per_mille(struct health *health, const struct script_mix *mix);

/* Each kind of subrequest has a breaker of its own, as being too slow for one says nothing of the
 * model's answers. */
enum { SUBREQUEST_KINDS = 3 };
/* False while that breaker is open, but for its probe. */
bool health_admits_subrequest(struct health *health, size_t kind,
                              const struct breaker_settings *settings, int64_t now);
/* Returns as health_note_sign does. */
int health_note_subrequest(struct health *health, size_t kind,
                           const struct breaker_settings *settings, enum sign sign,
                           int64_t started_at, int64_t now);

/* Sets of EDIT_BITs. A refusal is forgotten after a while, as servers get upgraded. */
struct edit_record {
    unsigned accepted, refused;
};

/* `name` tells apart the models that share this record. */
struct edit_record health_edits(struct health *health, uint64_t name, int64_t now);
void health_note_edits(struct health *health, uint64_t name, struct edit_record news, int64_t now);
/* Takes no lock. False if health_edits has no refusal to give. */
bool health_has_refusals(const struct health *health);
