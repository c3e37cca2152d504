#include "app/admin/batch_choice.h"

#include "call/passthrough.h"
#include "features/jobs/batch_rows.h"

static bool prefers_passthrough(const struct config *config, const struct access_key *key,
                                const struct http_head *head) {
    return config->passthrough && passthrough_allows(key) &&
           !http_header(head, "x-pacer-workflow").at;
}

static bool names_own_id(const struct http_request *request) {
    return span_starts(request->path, FILES_PATH "/" FILE_ID_PREFIX) ||
           span_starts(request->path, BATCHES_PATH "/" BATCH_ID_PREFIX) ||
           (span_starts(request->path, BATCHES_PATH) &&
            span_contains(span_head(request->body, 64 * KIB), "\"" FILE_ID_PREFIX));
}

bool batch_choice_is_relayed(const struct config *config, const struct access_key *key,
                             const struct http_request *request) {
    return (span_starts(request->path, FILES_PATH) || span_starts(request->path, BATCHES_PATH)) &&
           prefers_passthrough(config, key, request->head) && !names_own_id(request);
}

bool batch_choice_is_upload(const struct config *config, const struct access_key *key,
                            const struct http_head *head) {
    struct span target = head->target, path = span_cut(&target, '?');
    return (span_is(path, FILES_PATH) || span_is(path, FILES_PATH "/")) &&
           span_is(head->method, "POST") && !prefers_passthrough(config, key, head);
}
