/* Entries on their way from the loops to the accounts and to the spend flusher. */
#include "lib/base/lock.h"
#include "services/quota/ledger_parts.h"
#include "services/quota/spend_flusher.h"

void ledger_record(struct ledger *ledger, size_t shard, const struct ledger_entry *entry) {
    struct ledger_shard *own = &ledger->shards[shard % LEDGER_SHARDS];
    HOLD_LOCK(&own->lock);
    if (!ledger_batch_add(&own->batch, entry))
        ledger->lost_day = entry->day;
}

/* Always in one shard, which keeps their order. */
void ledger_record_response(struct ledger *ledger, int64_t key, struct span record,
                            const struct ledger_entry *entry) {
    struct ledger_shard *shard = &ledger->shards[LEDGER_SHARDS - 1];
    HOLD_LOCK(&shard->lock);
    if (!ledger_batch_add_response(&shard->batch, key, record) ||
        (entry && !ledger_batch_add(&shard->batch, entry)))
        ledger->lost_day = quota_time_now().day;
}

static void pay_in(struct ledger *ledger, struct ledger_batch *batch, struct quota_time time) {
    struct ledger_entry entry;
    for (size_t at = 0; ledger_batch_next(batch, &at, true, &entry);)
        ledger_pay_in(ledger, &entry, time);
}

void ledger_take_shard(struct ledger *ledger, size_t shard, struct ledger_batch *taken,
                       struct quota_time time) {
    struct ledger_shard *own = &ledger->shards[shard];
    bool moves = taken && !ledger_batch_size(taken);
    pthread_mutex_lock(&ledger->paying_lock);
    pthread_mutex_lock(&own->lock);
    if (moves) {
        struct ledger_batch empty = *taken;
        *taken = own->batch;
        own->batch = empty;
    } else {
        pay_in(ledger, &own->batch, time);
    }
    pthread_mutex_unlock(&own->lock);
    if (moves)
        pay_in(ledger, taken, time);
    pthread_mutex_unlock(&ledger->paying_lock);
}

void ledger_catch_up(struct ledger *ledger, struct quota_time time) {
    for (size_t shard = 0; shard < LEDGER_SHARDS; shard++)
        ledger_take_shard(ledger, shard, NULL, time);
}
