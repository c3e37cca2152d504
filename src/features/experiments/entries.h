/* entries.h: keeps the board's entries in step with the configuration, and gives each its turn.
 * On the experiments' thread. Failures are left in the database. */
#pragma once
#include "features/experiments/steering.h"

/* Adds those that `config` names, and marks the others to go. False without memory. */
MUST_USE bool entries_configure(const struct steering *s, const struct config *config);
/* For intake_add: that experiment has new data. */
void entries_note_change(void *steering, int64_t id);
/* Renews each one's lease, judges it if that is due, and trades news with other nodes. Their
 * replies post `wake`. Without one it is the last turn, which gives back all money. */
void entries_steer(const struct steering *s, struct task *wake);
/* Stops those that are marked to go, or all if `is_blind`. One is removed once the cost of its last
 * call is on record. */
void entries_withdraw(const struct steering *s, bool is_blind);
/* Whether one has yet to hear from the other nodes for the first time. */
bool entries_await_news(const struct steering *s);
/* Before the Valkey client is freed. */
void entries_end_requests(const struct steering *s);
