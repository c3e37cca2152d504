/* batch_handler.h: what the routes of OpenAI's Files and Batch API have in common. Private to
 * them. See job_handler.h for threads. */
#pragma once
#include "app/admin/batch_choice.h"
#include "app/admin/job_handler.h"
#include "features/jobs/batch_view.h"

/* As job_handler_identify. Only an admin reaches other tenants, and only by an id in the path: a
 * script that deletes all that it lists must not reach theirs. */
MUST_USE bool batch_handler_identify(struct job_handler *j);
/* Stands for the list of workflows that its key is held to; 0 if there is none. */
int64_t batch_handler_audience(const struct job_handler *j);

/* For the member or field that says when a file expires. Returns false. */
bool batch_handler_refuse_expiry(struct job_handler *j, const char *name);

/* These three are for the job runner's thread. */
bool batch_handler_may_see_file(const struct job_handler *j, const struct job_runner *runner,
                                const struct stored_file *file);
/* Reads `file`, or refuses. */
MUST_USE bool batch_handler_find_file(struct job_handler *j, struct job_runner *runner,
                                      struct span id, struct stored_file *file);
/* Adds the batch of `job` to the body. False if it has been deleted meanwhile. */
bool batch_handler_add_batch(struct job_handler *j, struct job_runner *runner);

/* One page of a list. */
struct page {
    struct span after; /* an id, or absent */
    int64_t limit, count;
    char first_id[FILE_ID_SIZE + 1], last_id[FILE_ID_SIZE + 1];
    bool has_more;
};

/* Reads `after` and `limit`, and opens the list in the body. Other parameters, such as Azure's
 * api-version, are passed over. */
MUST_USE bool page_start(struct handler *h, struct page *page, int64_t usual, int64_t most);
/* False if the page is full. Else add the entry's object to the body. */
bool page_take(struct handler *h, struct page *page, const char *id_prefix, const char *id);
void page_end(struct handler *h, const struct page *page);
