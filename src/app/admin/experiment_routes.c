/* Listing experiments, and stopping one. */
#include "app/admin/query.h"
#include "app/admin/routes.h"
#include "features/experiments/page.h"
#include "features/experiments/steering.h"
#include "lib/base/log.h"
#include "lib/json/values.h"

struct stop_handler {
    struct handler handler;
    const struct workflow *workflow;
};

static void read_experiments(struct handler *h) {
    json_add_and_free(&h->body, experiments_page(h->db));
}

static bool serve_experiments(struct handler *h) {
    if (!query_expect(h, NULL, 0))
        return false;
    return h->config->experiment_count ? handler_read(h, read_experiments, NULL)
                                       : handler_respond_json(h, 200, experiments_page(NULL));
}

/* Each node's evaluator reads the row several times a second, and tells its calls and the webhook.
 */
static void stop(struct handler *h) {
    const struct workflow *workflow = ((struct stop_handler *)h)->workflow;
    struct experiment_row row;
    bool has_stopped = steering_stop(h->db, workflow->experiment->id);
    if (has_stopped)
        log_line(LOG_INFO, "The experiment on %s was stopped%s%s.", workflow->name,
                 h->key ? " with the key " : "", h->key ? h->key->name : "");
    handler_tell_change(h, has_stopped);
    if (experiment_row_read(h->db, workflow->experiment->id, &row))
        json_add_and_free(&h->body, json_pack("{ss ss ss?}", "workflow", workflow->name, "state",
                                              "stopped", "stopped_for", stop_names[row.stop]));
    else
        handler_refuse(h, CODE_OVERLOADED, "The experiment is still starting. Try again shortly.");
}

static bool serve_stop(struct handler *h) {
    struct span name = query_decode(h, h->id, false);
    const struct workflow *workflow = name.at ? config_workflow(h->config, name) : NULL;
    if (!workflow || !workflow->experiment)
        return handler_refuse(h, CODE_NOT_FOUND,
                              "No workflow of that name has an experiment. GET /pacer/experiments "
                              "lists them.");
    ((struct stop_handler *)h)->workflow = workflow;
    return query_expect(h, NULL, 0) && handler_read(h, stop, NULL);
}

const struct route experiment_routes[] = {
    {"GET HEAD", "/pacer/experiments", ACCESS_ADMIN, .serve = serve_experiments,
     .layout = &experiments_layout},
    {"POST", "/pacer/experiments/*/stop", ACCESS_ADMIN, serve_stop,
     .size = sizeof(struct stop_handler), .layout = &experiments_layout, .use = DATABASE_WRITE},
    {0},
};
