/* peers.h: experiments among nodes that share a Valkey and no PostgreSQL. Each node judges its own
 * calls. It tells the others its row and its lease, and takes on their stops, shares and spend.
 * On the experiments' thread. Failures are left in the database. */
#pragma once
#include "features/experiments/steering.h"

/* Asks for the others' news with its own, if that is due. The reply posts `wake`. Without one, it
 * tells at once and wants no reply. */
void peers_tell(const struct steering *s, struct board_entry *entry, struct task *wake);
/* Takes in a reply that has come. */
void peers_hear(const struct steering *s, struct board_entry *entry);
/* How many other nodes have taken part. */
int64_t peers_count(struct database *db, int64_t experiment);
