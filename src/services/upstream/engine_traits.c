#include "services/upstream/engine_traits.h"

#include "lib/base/clock.h"
#include "lib/base/lock.h"

/* An engine may be given another model under the same name. */
enum { FRESH_MS = 60000, TRY_AGAIN_MS = 10000 };

#define TEMPLATE_EACH(one, traits)                                                                 \
    for (struct template_record * (one) = (traits)->templates;                                     \
         (one) < (traits)->templates + ENGINE_TEMPLATES_MAX; (one)++)

void engine_traits_init(struct engine_traits *traits) {
    *traits = (struct engine_traits){0};
    pthread_mutex_init(&traits->lock, NULL);
}

void engine_traits_free(struct engine_traits *traits) {
    pthread_mutex_destroy(&traits->lock);
}

/* The model's own, or else the one that was used longest ago, emptied. */
static struct template_record *record_for(struct engine_traits *traits, struct span model) {
    struct template_record *oldest = traits->templates;
    TEMPLATE_EACH(one, traits) {
        if (span_is(model, one->check.model))
            return one;
        oldest = one->used_at < oldest->used_at ? one : oldest;
    }
    *oldest = (struct template_record){0};
    memcpy(oldest->check.model, model.at, model.len);
    return oldest;
}

enum last_turn engine_traits_last_turn(struct engine_traits *traits, struct span model,
                                       size_t replica, int64_t now) {
    if (!model.len || model.len > IDENTIFIER_MAX)
        return LAST_TURN_CLOSED;
    HOLD_LOCK(&traits->lock);
    struct template_record *record = record_for(traits, model);
    record->used_at = now;
    if (now >= record->stale_at) {
        record->stale_at = clock_after_ms(now, TRY_AGAIN_MS);
        record->check.replica = replica;
        record->is_wanted = true;
    }
    return record->last_turn;
}

bool engine_traits_take_check(struct engine_traits *traits, size_t replica,
                              struct template_check *check) {
    HOLD_LOCK(&traits->lock);
    TEMPLATE_EACH(one, traits) {
        if (one->is_wanted && one->check.replica == replica) {
            one->is_wanted = false;
            *check = one->check;
            return true;
        }
    }
    return false;
}

void engine_traits_note(struct engine_traits *traits, const struct template_check *check,
                        enum last_turn last_turn, int64_t now) {
    HOLD_LOCK(&traits->lock);
    TEMPLATE_EACH(one, traits) {
        if (last_turn != LAST_TURN_UNKNOWN && strcmp(one->check.model, check->model) == 0) {
            one->last_turn = last_turn;
            one->stale_at = clock_after_ms(now, FRESH_MS);
        }
    }
}
