/* query.h: reads names and parameters out of a request. On the thread that has the handler.
 * What is decoded lives in the handler's arena. */
#pragma once
#include "app/admin/handler.h"
#include "features/reports/filter.h"
#include "services/store/schema.h"

/* Without its percent-encoding; absent unless it is an identifier. In a query, + is a space. */
struct span query_decode(struct handler *h, struct span encoded, bool in_query);
/* Fills `given`, by the order of `names`. False, with no error yet, if the query has another
 * name, one twice, or a value that is no identifier. */
MUST_USE bool query_read(struct handler *h, const char *const *names, size_t count,
                         bool may_be_empty, struct span *given);

/* The rest refuse the request where they return false. */

/* Whom a request speaks for. The first two may be in the query too. */
enum caller_name { TENANT, WORKFLOW, ROLE, USER, TIER, RISK, CALLER_NAME_COUNT };
extern const char *const caller_names[];
/* Passes each such x-pacer- header to `take`. */
MUST_USE bool query_read_caller(struct handler *h,
                                bool (*take)(struct handler *h, int name, struct span value));

/* On the loop. Sets `json` to the body, which is an object, or nothing for an empty one. Unless
 * `names` is NULL, it may have only those members. */
MUST_USE bool query_read_body(struct handler *h, const char *const *names, size_t count);

/* For the data API. Allows only these parameters, with values that are plain text. */
MUST_USE bool query_expect(struct handler *h, const char *const *names, size_t count);
/* NULL if there is none or it is empty. */
const char *query_get(struct handler *h, const char *name);
/* Leaves `count` as it is without that parameter. */
MUST_USE bool query_count(struct handler *h, const char *name, int64_t least, int64_t most,
                          int64_t *count);
bool query_refuse(struct handler *h, const char *parameter, const struct error *error);
/* From `since`, or `from` and `to`, as the commands read them. */
MUST_USE bool query_period(struct handler *h, int64_t default_length_us, struct period *period);
/* The period and the filters. `own` lists the route's other parameters, up to a NULL. */
MUST_USE bool query_scope(struct handler *h, const char *const *own, struct period *period,
                          struct filters *filters);
/* Whether the parameter is `second`, rather than `first` or absent. */
MUST_USE bool query_either(struct handler *h, const char *name, const char *first,
                           const char *second, bool *is_second);
/* Reads `format`, and for CSV sets the headers of a file of that name. */
MUST_USE bool query_format(struct handler *h, const char *file, bool *is_csv);
