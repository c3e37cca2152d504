/* jobs_text.h: jobs, as the gateway's JSON gives them, in words for a terminal. Pure functions. */
#pragma once
#include "lib/json/node.h"

void jobs_add_table(struct buf *out, const struct jnode *jobs);
void jobs_add_csv(struct buf *out, const struct jnode *jobs);
void jobs_add_details(struct buf *out, const struct jnode *job);
/* A bar and figures, on one line of under 80 columns, without its end. */
void jobs_add_progress(struct buf *out, const struct jnode *job);
