/* POST /v1/files. The next part of the file is read only once the job runner has written the last,
 * so an upload holds one part however large it is. */
#include <inttypes.h>

#include "app/admin/batch_handler.h"
#include "app/admin/job_intake.h"
#include "app/admin/routes.h"
#include "lib/net/http/multipart.h"

enum { FIELD_MAX = 64 };
#define FORM_BYTES_MAX (256 * KIB) /* beside the file's */

enum field { PURPOSE, ANCHOR, SECONDS, FIELD_COUNT, FILE_FIELD = FIELD_COUNT };
static const char *const field_names[] = {"purpose", "expires_after[anchor]",
                                          "expires_after[seconds]", "file"};

struct upload {
    struct job_handler base;
    struct multipart form;
    int field; /* that is being read, or NONE for one that is passed over */
    struct buf fields[FIELD_COUNT], content;
    struct stored_file file;
    size_t form_bytes, file_bytes;
    int64_t life_s; /* NONE until all has been read */
    bool has_file, has_form_ended;
};

static bool refuse_size(struct upload *u) {
    return REFUSE(&u->base, CODE_BODY_TOO_LARGE, "A file can have at most %zu bytes. Split it.",
                  FILE_UPLOAD_MAX);
}

static bool check_purpose(struct upload *u) {
    return span_is(buf_span(&u->fields[PURPOSE]), file_purpose_names[PURPOSE_BATCH]) ||
           REFUSE(&u->base, CODE_INVALID_REQUEST,
                  "\"purpose\" must be \"batch\": no model could read another file that pacer "
                  "kept. The passthrough relays those, for a key that is not bound and a request "
                  "without x-pacer-workflow.");
}

static bool begin_part(struct upload *u) {
    if (u->field == PURPOSE && !check_purpose(u))
        return false;
    u->field = span_index(buf_span(&u->form.name), field_names, COUNT(field_names));
    if (u->field != FILE_FIELD)
        return true;
    if (u->has_file)
        return REFUSE(&u->base, CODE_INVALID_REQUEST, "Send one \"file\" in each request.");
    JOB_SET(u->file.name, u->form.filename.len ? buf_span(&u->form.filename) : SPAN("upload"));
    return u->has_file = true;
}

static void take_data(struct upload *u, struct span data) {
    if (u->field == FILE_FIELD) {
        buf_add(&u->content, data);
        u->file_bytes += data.len;
    } else if (u->field != NONE) {
        buf_add(&u->fields[u->field], span_head(data, FIELD_MAX - u->fields[u->field].len));
    }
}

static bool take_piece(struct upload *u, struct span piece) {
    enum multipart_event event;
    u->form_bytes += piece.len;
    multipart_add(&u->form, piece);
    while ((event = multipart_next(&u->form)) == MULTIPART_PART || event == MULTIPART_DATA) {
        if (event == MULTIPART_DATA)
            take_data(u, u->form.data);
        else if (!begin_part(u))
            return false;
    }
    u->has_form_ended = event == MULTIPART_END;
    if (u->content.failed)
        return handler_out_of_memory(&u->base.handler);
    if (event == MULTIPART_BAD)
        return REFUSE(&u->base, CODE_INVALID_REQUEST, "The form cannot be read: %s.",
                      u->form.problem);
    if (u->form_bytes - u->file_bytes > FORM_BYTES_MAX)
        return REFUSE(&u->base, CODE_INVALID_REQUEST,
                      "The form has over %zu bytes outside a part named \"file\".", FORM_BYTES_MAX);
    return u->file_bytes <= FILE_UPLOAD_MAX || refuse_size(u);
}

static bool finish_form(struct upload *u) {
    struct span anchor = buf_span(&u->fields[ANCHOR]), seconds = buf_span(&u->fields[SECONDS]);
    if (!u->has_form_ended || !u->has_file)
        return REFUSE(&u->base, CODE_INVALID_REQUEST, "The form %s.",
                      u->has_form_ended ? "has no part named \"file\""
                                        : "ends before its last boundary");
    u->life_s = FILE_LIFE_MAX_S;
    if ((anchor.len || seconds.len) &&
        !(span_is(anchor, "created_at") && span_to_count(seconds, &u->life_s) &&
          u->life_s >= FILE_LIFE_MIN_S && u->life_s <= FILE_LIFE_MAX_S))
        return batch_handler_refuse_expiry(&u->base, "expires_after");
    return check_purpose(u);
}

static bool read_piece(struct upload *u) {
    struct handler *h = &u->base.handler;
    http_exchange_read_more(h->exchange);
    switch (h->request->fault) {
    case FAULT_NONE:
        return take_piece(u, h->request->body);
    case FAULT_NO_ROOM:
        return handler_refuse(h, CODE_OVERLOADED,
                              "pacer has no room under limits.held_bodies. Try again shortly.");
    case FAULT_TOO_SLOW:
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "The upload was too slow for limits.head_timeout (%" PRId64
                              " ms). Send it without pausing, or raise the limit.",
                              h->config->limits.head_timeout_ms);
    default:
        return handler_refuse(h, CODE_INVALID_REQUEST, "The request is not valid HTTP/1.1: %s.",
                              h->request->problem ? h->request->problem : "it ends early");
    }
}

static void store(struct job_handler *j, struct job_runner *runner) {
    struct upload *u = (struct upload *)j;
    struct span part = buf_span(&u->content);
    part = u->life_s == NONE ? span_head(part, FILE_PART_BYTES) : part;
    enum intake intake = intake_upload(runner, &u->file, part, u->life_s);
    buf_drop(&u->content, part.len);
    if (intake == INTAKE_NEW)
        batch_view_add_file(&j->handler.body, &u->file, runner->retention_us);
    else if (intake == INTAKE_TOO_LARGE)
        REFUSE(j, CODE_BODY_TOO_LARGE,
               "The file is over half of limits.job_storage (%" PRId64
               " bytes). Split it, or raise the limit.",
               j->handler.config->limits.job_storage);
    else if (intake != INTAKE_GOES_ON)
        job_intake_refuse_for_room(j, intake, "file");
}

static void abandon(struct job_handler *j, struct job_runner *runner) {
    intake_abandon(runner, ((struct upload *)j)->file.id);
}

static bool receive(struct handler *h) {
    struct upload *u = (struct upload *)h;
    if (h->is_refused) /* by the job runner, which has given the file up */
        return false;
    while (h->request->has_more && u->content.len < FILE_PART_BYTES && read_piece(u))
        if (h->request->has_more && !h->request->body.len)
            return true;
    if (!h->is_refused && (h->request->has_more || finish_form(u)))
        return job_handler_ask(&u->base, store, u->life_s == NONE ? receive : NULL);
    return u->file.id[0] && job_handler_ask(&u->base, abandon, NULL);
}

static void let_go(struct handler *h) {
    struct upload *u = (struct upload *)h;
    jobs_leave_stream_slot(h->worker->jobs, span_of(u->file.tenant));
    multipart_free(&u->form);
    buf_free(&u->content);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        buf_free(&u->fields[i]);
}

static bool serve(struct handler *h) {
    struct upload *u = (struct upload *)h;
    if (!batch_handler_identify(&u->base))
        return false;
    JOB_SET(u->file.tenant, u->base.tenant);
    if (!jobs_take_stream_slot(h->worker->jobs, u->base.tenant))
        return handler_refuse(h, CODE_OVERLOADED, "Too many uploads and streams of jobs are open.");
    h->on_end = let_go;
    h->step = receive;
    u->base.command.is_slow = true;
    u->file.audience = batch_handler_audience(&u->base);
    u->field = NONE;
    u->life_s = NONE;
    u->content = buf_with_limit(FILE_PART_BYTES + FORM_BYTES_MAX);
    for (size_t i = 0; i < FIELD_COUNT; i++)
        u->fields[i] = buf_with_limit(FIELD_MAX);
    if (!multipart_start(&u->form, http_header(h->request->head, "content-type")))
        return handler_refuse(h, CODE_INVALID_REQUEST,
                              "The body must be multipart/form-data with a boundary, and have the "
                              "parts \"purpose\" and \"file\".");
    if (h->request->head->content_length > (int64_t)(FILE_UPLOAD_MAX + FORM_BYTES_MAX))
        return refuse_size(u);
    return take_piece(u, h->request->body) && receive(h);
}

const struct route file_upload_routes[] = {
    {"POST", FILES_PATH "/?", ACCESS_KEY, serve, .size = sizeof(struct upload)},
    {0},
};
