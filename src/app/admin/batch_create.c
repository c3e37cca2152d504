/* POST /v1/batches. The job runner reads the input file twice, one part in each turn: to check it,
 * and, once the caller has been checked for its workflow, to write its lines down as a job. Between
 * the turns the loop looks whether the client still waits. */
#include "app/admin/batch_handler.h"
#include "app/admin/job_intake.h"
#include "app/admin/routes.h"
#include "features/jobs/batch_input.h"
#include "lib/base/memory.h"
#include "lib/base/text.h"
#include "lib/json/values.h"

enum { METADATA_PAIRS = 16, METADATA_KEY_MAX = 64, METADATA_VALUE_MAX = 512, SLICE_LINES = 500 };
#define REQUEST_BYTES_MAX (256 * KIB)

struct creation {
    struct job_intake intake;
    struct job_batch batch;
    struct stored_file file;
    int64_t offset; /* in the file */
    bool has_reader_slot, is_stored;
    struct batch_input input;
    struct job_request slice[SLICE_LINES];
};

static size_t characters_in(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xC0) != 0x80;
    return count;
}

static bool take_metadata(struct creation *c, json_t *metadata) {
    struct handler *h = &c->intake.base.handler;
    if (!metadata || json_is_null(metadata))
        return true;
    bool is_good = json_is_object(metadata) && json_object_size(metadata) <= METADATA_PAIRS;
    const char *key;
    json_t *value;
    json_object_foreach(metadata, key, value) {
        is_good &= characters_in(key) <= METADATA_KEY_MAX && json_is_string(value) &&
                   characters_in(json_string_value(value)) <= METADATA_VALUE_MAX;
    }
    if (!is_good)
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "\"metadata\" may have %d keys of up to %d characters, each with a "
                              "string of up to %d.",
                              METADATA_PAIRS, METADATA_KEY_MAX, METADATA_VALUE_MAX);
    struct buf text = buf_with_limit(REQUEST_BYTES_MAX);
    json_add(&text, metadata, JSON_COMPACT);
    c->batch.metadata = arena_copy(&h->arena, buf_span(&text));
    h->arena.failed |= text.failed;
    buf_free(&text);
    return true;
}

static bool take_output_life(struct creation *c, json_t *expiry) {
    int64_t *seconds = &c->batch.output_life_s;
    *seconds = FILE_LIFE_MAX_S;
    if (!expiry || json_is_null(expiry))
        return true;
    *seconds = json_integer_value(json_object_get(expiry, "seconds"));
    return (span_is(span_of(json_string_value(json_object_get(expiry, "anchor"))), "created_at") &&
            *seconds >= FILE_LIFE_MIN_S && *seconds <= FILE_LIFE_MAX_S) ||
           batch_handler_refuse_expiry(&c->intake.base, "output_expires_after");
}

static struct span text_at(struct handler *h, json_t *object, const char *name) {
    return arena_copy(&h->arena, span_of(json_string_value(json_object_get(object, name))));
}

static bool take_members(struct creation *c, json_t *json) {
    struct handler *h = &c->intake.base.handler;
    c->batch.input_file = text_at(h, json, "input_file_id");
    c->batch.endpoint = text_at(h, json, "endpoint");
    if (!c->batch.input_file.len)
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "The body must be a JSON object with the strings \"input_file_id\", "
                              "\"endpoint\" and \"completion_window\".");
    if (manifest_api_of(c->batch.endpoint) == NONE || span_contains(c->batch.endpoint, "?"))
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "\"endpoint\" must be /v1/chat/completions, /v1/completions, "
                              "/v1/responses, /v1/embeddings or /v1/messages.");
    if (!span_is(text_at(h, json, "completion_window"), BATCH_WINDOW))
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "\"completion_window\" must be \"" BATCH_WINDOW "\".");
    return take_metadata(c, json_object_get(json, "metadata")) &&
           take_output_life(c, json_object_get(json, "output_expires_after"));
}

static void start_reading(struct creation *c) {
    const struct handler *h = &c->intake.base.handler;
    batch_input_free(&c->input);
    batch_input_start(&c->input, h->config, c->batch.endpoint,
                      http_header(h->request->head, "x-pacer-workflow"));
    c->offset = 0;
}

static bool read_part(struct creation *c, struct job_runner *runner) {
    batch_input_make_room(&c->input);
    bool is_there = file_read_part(&runner->db, &c->file, &c->offset, &c->input.text);
    c->input.has_all = c->offset >= c->file.bytes;
    return is_there || REFUSE(&c->intake.base, CODE_NOT_FOUND,
                              "The input file was deleted while it was being read.");
}

static bool has_memory(struct creation *c) {
    return !batch_input_lacked_memory(&c->input) || handler_out_of_memory(&c->intake.base.handler);
}

static bool open_file(struct creation *c, struct job_runner *runner) {
    struct job_handler *j = &c->intake.base;
    return batch_handler_find_file(j, runner, c->batch.input_file, &c->file) &&
           (c->file.purpose == PURPOSE_BATCH ||
            REFUSE(j, CODE_INVALID_REQUEST, "The input file's purpose must be \"batch\"."));
}

static void check_part(struct job_handler *j, struct job_runner *runner) {
    struct creation *c = (struct creation *)j;
    struct job_request request;
    memory_forget();
    if (!c->file.id[0] && !open_file(c, runner))
        return;
    if (c->file.bytes > (int64_t)FILE_PART_BYTES && !c->has_reader_slot &&
        !(c->has_reader_slot = jobs_take_reader_slot(j->command.jobs)))
        return;
    if (!read_part(c, runner))
        return;
    while (batch_input_next(&c->input, &request))
        continue;
    has_memory(c);
}

/* It stays empty if the part at hand ends no line. */
static bool fill_slice(struct creation *c, struct job_runner *runner) {
    struct submission *submission = &c->intake.submission;
    submission->requests = c->slice;
    for (int turn = 0; turn < 2 && !submission->count; turn++) {
        if (turn && !read_part(c, runner))
            return false;
        while (submission->count < SLICE_LINES &&
               batch_input_next(&c->input, &c->slice[submission->count]))
            submission->count++;
    }
    /* Every line was good the first time. */
    return has_memory(c) &&
           ((!c->input.error_count && (submission->count || !c->input.has_ended)) ||
            handler_out_of_memory(&c->intake.base.handler));
}

static void store_part(struct job_handler *j, struct job_runner *runner) {
    struct creation *c = (struct creation *)j;
    struct submission *submission = &c->intake.submission;
    memory_forget();
    if (j->job.total && !submission->count && !fill_slice(c, runner)) {
        if (submission->written)
            intake_abandon(runner, j->job.id);
    } else if (submission->count || !j->job.total) {
        if ((c->is_stored = job_intake_store(&c->intake, runner)))
            batch_handler_add_batch(j, runner);
        j->command.goes_on = false;
    }
}

static void withdraw(struct job_handler *j, struct job_runner *runner) {
    if (((struct creation *)j)->is_stored)
        lifecycle_decide(runner, &(struct decision){.state = JOB_CANCELLED}, &j->job);
    else
        intake_abandon(runner, j->job.id);
}

/* A client that has timed out tries again, as the SDKs do by themselves, and would pay for two
 * batches. With an Idempotency-Key it gets this one. */
static bool is_unwanted(const struct creation *c) {
    return http_exchange_is_gone(c->intake.base.handler.exchange) && !c->intake.idempotency_key.len;
}

static bool go_on_storing(struct handler *h) {
    struct creation *c = (struct creation *)h;
    if (h->is_refused)
        return false;
    if (is_unwanted(c))
        return job_handler_ask(&c->intake.base, withdraw, NULL);
    return !c->is_stored && job_handler_ask(&c->intake.base, store_part, go_on_storing);
}

/* A file with no good line names no workflow, and its caller should still see it fail. */
static struct span workflow_of(const struct creation *c) {
    const struct handler *h = &c->intake.base.handler;
    const struct config *config = h->config;
    if (c->input.manifest.workflow.at || access_key_allows(h->key, config->default_workflow))
        return c->input.manifest.workflow;
    for (size_t i = 0; i < config->workflow_count; i++)
        if (access_key_allows(h->key, &config->workflows[i]))
            return span_of(config->workflows[i].name);
    return SPAN_NONE;
}

static bool vet(struct creation *c) {
    struct handler *h = &c->intake.base.handler;
    struct applicant_options options;
    struct api_error api_error = {0};
    const struct call *call = item_vet(h->worker, h->exchange, API_CHAT, BLANK_CALL, workflow_of(c),
                                       &options, &api_error);
    bool is_good = call && !api_error.status &&
                   job_intake_prepare(&c->intake, &options, &c->input.manifest, "batches");
    if (!call)
        handler_out_of_memory(h);
    else if (api_error.status)
        handler_refuse(h, code_named(api_error.code), "%.*s", SPAN_ARG(api_error.message));
    item_end_vetting(call);
    return is_good;
}

static bool go_on_checking(struct handler *h) {
    struct creation *c = (struct creation *)h;
    struct job *job = &c->intake.base.job;
    if (h->is_refused || is_unwanted(c))
        return false;
    if (!c->input.has_ended)
        return job_handler_ask(&c->intake.base, check_part, go_on_checking);
    c->intake.submission.batch = &c->batch;
    c->batch.model = arena_copy(&h->arena, span_of(c->input.model));
    c->batch.errors = arena_copy(&h->arena, buf_span(&c->input.errors));
    if (!c->input.error_count) {
        job->total = c->input.count;
        job->request_bytes = c->input.bytes;
    }
    if (!vet(c))
        return false;
    start_reading(c);
    return job_handler_ask(&c->intake.base, store_part, go_on_storing);
}

static void let_go(struct handler *h) {
    struct creation *c = (struct creation *)h;
    if (c->has_reader_slot)
        jobs_leave_reader_slot(h->worker->jobs);
    batch_input_free(&c->input);
    buf_free(&c->intake.head);
}

static bool serve(struct handler *h) {
    struct creation *c = (struct creation *)h;
    struct span body = span_head(text_skip_bom(h->request->body), REQUEST_BYTES_MAX);
    json_t *json = json_loadb(body.at, body.len, JSON_REJECT_DUPLICATES, NULL);
    bool is_good = batch_handler_identify(&c->intake.base) && take_members(c, json);
    json_decref(json);
    if (!is_good)
        return false;
    h->on_end = let_go;
    c->intake.base.command.is_slow = true;
    job_intake_read_identity(&c->intake);
    start_reading(c);
    return !h->body.failed && job_handler_ask(&c->intake.base, check_part, go_on_checking);
}

const struct route batch_create_routes[] = {
    {"POST", BATCHES_PATH "/?", ACCESS_KEY, serve, .size = sizeof(struct creation)},
    {0},
};
