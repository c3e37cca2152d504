#include "features/experiments/entries.h"

#include <stdlib.h>

#include "core/trace/request_id.h"
#include "features/experiments/peers.h"
#include "lib/base/lock.h"

/* A verdict takes at most a tenth of the thread's time, unless it would then be this old. */
#define LOOK_EVERY_NS_MAX (5 * NS_PER_S)
enum { REST_PER_LOOK = 10 };

#define EACH_ENTRY(entry, s)                                                                       \
    MAP_EACH(node, &(s)->board->entries)                                                           \
        for (struct board_entry * (entry) = MAP_ITEM(node, struct board_entry, node); (entry);     \
             (entry) = NULL)

static struct board_entry *find_or_add(struct experiments *board, int64_t id) {
    struct board_entry *entry = experiments_entry(board, id);
    struct steered_entry *made = entry ? NULL : calloc(1, sizeof *made);
    if (!made)
        return entry;
    made->entry.id = id;
    made->entry.holder = request_id_next();
    map_add(&board->entries, &made->entry.node, MAP_KEY(made->entry.id));
    return &made->entry;
}

bool entries_configure(const struct steering *s, const struct config *config) {
    HOLD_LOCK(&s->board->lock);
    bool has_canaries = false;
    EACH_ENTRY(entry, s) {
        entry->is_configured = false;
    }
    for (size_t i = 0; i < config->workflow_count; i++) {
        const struct experiment *experiment = config->workflows[i].experiment;
        if (!experiment)
            continue;
        struct board_entry *entry = find_or_add(s->board, experiment->id);
        if (!entry)
            return false;
        entry->is_configured = entry->needs_look = true;
        entry->look_at = 0;
        peer_link_of(entry)->heard_hash = 0;
        has_canaries |= experiment->mode == EXPERIMENT_CANARY;
    }
    s->board->has_canaries = has_canaries;
    return true;
}

void entries_note_change(void *steering, int64_t id) {
    struct board_entry *entry = experiments_entry(((struct steering *)steering)->board, id);
    if (entry)
        entry->needs_look = true;
}

static void look_if_due(const struct steering *s, struct board_entry *entry, bool is_last) {
    int64_t began_at = clock_now();
    if (!entry->needs_look || (began_at < entry->look_at && !is_last) || s->db->failed)
        return;
    steering_look(s, entry->id);
    entry->needs_look = s->db->failed;
    entry->look_at = began_at + MIN(REST_PER_LOOK * (clock_now() - began_at), LOOK_EVERY_NS_MAX);
}

void entries_steer(const struct steering *s, struct task *wake) {
    EACH_ENTRY(entry, s) {
        if (s->valkey && !s->db->failed)
            peers_hear(s, entry);
        if (!s->db->failed)
            steering_renew_lease(s, entry, !wake);
        if (entry->is_configured) {
            look_if_due(s, entry, !wake);
            steering_publish(s, entry);
        }
        if (s->valkey)
            peers_tell(s, entry, entry->is_configured ? wake : NULL);
    }
}

void entries_withdraw(const struct steering *s, bool is_blind) {
    HOLD_LOCK(&s->board->lock);
    EACH_ENTRY(entry, s) {
        if (is_blind || !entry->is_configured)
            entry->exposure = (struct exposure){0};
        if (!entry->is_configured && !entry->spending.open &&
            entry->spending.spent == entry->recorded_spent &&
            entry->recorded_lease == entry->recorded_spent) {
            map_remove(&s->board->entries, &entry->node);
            valkey_request_end(&peer_link_of(entry)->request);
            free(entry);
        }
    }
}

bool entries_await_news(const struct steering *s) {
    EACH_ENTRY(entry, s) {
        if (peer_link_of(entry)->request.waits && !peer_link_of(entry)->trusted_until)
            return true;
    }
    return false;
}

void entries_end_requests(const struct steering *s) {
    EACH_ENTRY(entry, s) {
        valkey_request_end(&peer_link_of(entry)->request);
    }
}
