/* rows.h: the tables of jobs, and a job's own row. On the connection's thread.
 * A job is read, changed and saved inside one write transaction, so nodes never overwrite each
 * other. Failures stay in the connection. Times are Unix microseconds, or NONE. */
#pragma once
#include "lib/base/buf.h"
#include "lib/db/database.h"

extern const struct layout jobs_layout;

/* Stored on disk. */
enum job_state {
    JOB_QUEUED,
    JOB_RUNNING,
    JOB_AWAITING_APPROVAL,
    JOB_SUCCEEDED, /* from here to JOB_EXPIRED they are final */
    JOB_FAILED,
    JOB_CANCELLED,
    JOB_REJECTED,
    JOB_EXPIRED,
    JOB_PAUSED,
    JOB_STATE_COUNT
};
extern const char *const job_state_names[JOB_STATE_COUNT];
/* Those that are not final. */
enum { JOB_OPEN_STATES = 4 };
extern const enum job_state job_open_states[JOB_OPEN_STATES];

enum { JOB_ID_SIZE = 33, JOB_CODE_SIZE = 65, JOB_REASON_MAX = 1024, JOB_ERROR_KINDS = 12 };
enum { JOB_WAIT_KINDS = 3, JOB_ROW_BYTES = 128 /* counted for each row, beside its text */ };

/* Text that is not set is empty. */
struct job {
    char id[JOB_ID_SIZE];
    char tenant[IDENTIFIER_MAX + 1], workflow[IDENTIFIER_MAX + 1], run[IDENTIFIER_MAX + 1];
    char key[IDENTIFIER_MAX + 1], webhook[IDENTIFIER_MAX + 1]; /* their names */
    int64_t state;
    int64_t is_batch; /* of OpenAI's Batch API: see batch_rows.h */
    int64_t total, parallel;
    int64_t next_item; /* the first that has never been claimed */
    int64_t claimed;   /* items under way or resting */
    int64_t done, failed, withheld;
    int64_t cost_nanos, unpriced, input_tokens, output_tokens, cached_tokens, reasoning_tokens;
    int64_t created_us, started_us, last_done_us, ended_us;
    int64_t pace_us, pace_samples;
    int64_t answered_claim_us;         /* the latest time at which an answered item was sent */
    int64_t stalled_us;                /* the latest setback, if no answer has come since */
    int64_t waited_us[JOB_WAIT_KINDS]; /* since the last answer, by enum setback */
    int64_t given_up;                  /* items that failed because a wait ran out */
    int64_t settings, is_bound, outlives_key; /* see call/item.h */
    int64_t request_bytes;                    /* of the items that are still to run */
    int64_t kept_bytes;                       /* of its row and its results */
    char setback[JOB_CODE_SIZE];
    char errors[JOB_ERROR_KINDS * (JOB_CODE_SIZE + 16)]; /* once ended: "code=count ", most first */
    int64_t approval_ms, asked_us, expires_us, decided_us;
    char decided_by[IDENTIFIER_MAX + 1], decided_for[IDENTIFIER_MAX + 1];
    char reason[JOB_REASON_MAX + 1];
};

/* Cuts what does not fit. */
void job_copy_text(char *to, size_t size, struct span text);
#define JOB_SET(member, text) job_copy_text((member), sizeof(member), (text))

#define JOB_ID_PREFIX "job_"

static inline const char *job_id_digits(const struct job *job) {
    return span_after(span_of(job->id), strlen(JOB_ID_PREFIX)).at;
}

static inline bool job_has_ended(const struct job *job) {
    return job->state >= JOB_SUCCEEDED && job->state <= JOB_EXPIRED;
}

/* It has waited for so long that its pace says nothing. */
static inline bool job_is_held_up(const struct job *job) {
    return job->waited_us[0] + job->waited_us[1] + job->waited_us[2] > INT64_C(30000000);
}

/* What an Idempotency-Key comes to: digests of who sent it, and of what was asked. */
struct job_identity {
    struct span who, what; /* `who` is absent without a key */
};

/* `head` is the header lines that each of its items is sent with. */
void job_insert(struct database *db, const struct job *job, struct span head,
                const struct job_identity *identity);
void job_save(struct database *db, const struct job *job);
bool job_load(struct database *db, struct span id, struct job *job);
void job_load_head(struct database *db, const struct job *job, struct buf *head);
bool job_load_same(struct database *db, const struct job_identity *identity, struct job *job,
                   bool *asked_the_same);

int64_t job_count_in_state(struct database *db, enum job_state state);
/* These three are of one tenant or, if that is absent, of all. The jobs with items left to run: */
int64_t job_count_unfinished(struct database *db, struct span tenant);
/* The bytes of those items. */
int64_t job_backlog_bytes(struct database *db, struct span tenant, bool with_batches);
/* The bytes of all that is kept. It reads an entry for each job and each file. */
int64_t job_stored_bytes(struct database *db, struct span tenant);

/* Absent and NONE mean any. */
struct job_filter {
    struct span tenant, workflow, run, before;
    int64_t state, ended_after_us, limit;
    bool only_batches;
};

/* These give statements whose rows job_step reads, and which the caller frees. Newest first: */
struct statement *job_query_list(struct database *db, const struct job_filter *filter);
/* Those with an item to claim, with tenants taking turns. */
struct statement *job_query_ready(struct database *db, int64_t now_us, int64_t limit);
/* Those whose time for approval, to be resumed, or as a batch, is over. */
struct statement *job_query_overdue(struct database *db, int64_t now_us);
bool job_step(struct statement *rows, struct job *job);

/* The soonest time for each kind of work, or NEVER. */
struct job_schedule {
    int64_t claim_us, message_us, expiry_us;
    int64_t first_end_us; /* of the jobs that are kept, or the making of the oldest file */
    int64_t file_expiry_us;
    bool has_output_to_write; /* of a batch */
};

struct job_schedule job_read_schedule(struct database *db);
/* Deletes a bounded part of the requests that ended jobs and drafts left, or of the files that
 * have been dropped. True if more remain. */
bool job_sweep_some(struct database *db);
/* Deletes a bounded part of what belongs to jobs that ended by then. */
void job_erase_some(struct database *db, int64_t ended_by_us);
