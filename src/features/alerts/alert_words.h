/* alert_words.h: what is said when an alert fires or resolves. Pure functions.
 * A failure is left in the buffer. `finding` may be NULL. */
#pragma once
#include "features/alerts/alert_states.h"
#include "features/diagnose/why.h"
#include "lib/base/buf.h"

/* The weightiest that is about what the case watches. */
const struct why_finding *alert_pick_finding(const struct why *why, const struct alert *alert,
                                             const struct alert_case *one);

/* One line, for the log. */
void alert_add_headline(struct buf *out, const struct alert *alert, const struct alert_case *one);
/* That and the finding, for Slack. No name in it can break a line or move the cursor. */
void alert_add_text(struct buf *out, const struct alert *alert, const struct alert_case *one,
                    const struct why_finding *finding);
void alert_add_payload(struct buf *out, const struct alert *alert, const struct alert_case *one,
                       const struct why_finding *finding);
