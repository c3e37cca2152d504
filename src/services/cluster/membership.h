/* membership.h: what a node remembers of its cluster in `data_dir`, for a start without Valkey.
 * Plain data. These block; the caller holds the directory's lock. */
#pragma once
#include "lib/base/digest.h"
#include "lib/base/error.h"

struct membership {
    uint64_t node;     /* random: its spend is kept under this */
    int64_t nodes;     /* how many there were; 0 if it has never reached Valkey */
    int64_t secret_at; /* when Valkey first had the secret, in ms since 1970; likewise */
    struct digest secret;
};

/* Makes a new one if there is none. */
MUST_USE bool membership_load(const char *data_dir, struct membership *membership,
                              struct error *error);
MUST_USE bool membership_save(const char *data_dir, const struct membership *membership,
                              struct error *error);
