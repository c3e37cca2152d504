/* GET /pacer/experiments. */
#include "app/admin/query.h"
#include "app/admin/routes.h"
#include "features/experiments/page.h"
#include "lib/json/values.h"

static void read_experiments(struct handler *h) {
    json_add_and_free(&h->body, experiments_page(h->db));
}

static bool serve_experiments(struct handler *h) {
    if (!query_expect(h, NULL, 0))
        return false;
    return h->config->experiment_count ? handler_read(h, read_experiments, NULL)
                                       : handler_respond_json(h, 200, experiments_page(NULL));
}

const struct route experiment_routes[] = {
    {"GET HEAD", "/pacer/experiments", ACCESS_ADMIN, .serve = serve_experiments,
     .layout = &experiments_layout},
    {0},
};
