/* A judge's text gives scores from 0 to 1 or none, and any text reaches a judge as valid JSON. */
#include "core/policy/experiment/judging.h"
#include "fuzz.h"
#include "lib/json/scan.h"

static void fuzz(struct span input) {
    double scores[2];
    if (judging_read_scores(input, scores))
        CHECK(scores[0] >= 0 && scores[0] <= 1 && scores[1] >= 0 && scores[1] <= 1);

    struct jdoc doc = {.max_depth = 32};
    struct buf request = buf_with_limit(MIB), answer = request, body = request;
    const struct jnode *json = jdoc_scan(&doc, input);
    judging_add_request(&request, json);
    for (enum api api = 0; api < API_COUNT; api++)
        if (api != API_EMBEDDINGS)
            judging_add_answer(&answer, api, json);
    judging_write_body(&body, "m", NULL, buf_span(&request), buf_span(&answer), input);
    CHECK(body.failed || jdoc_scan(&doc, buf_span(&body)));
    jdoc_free(&doc);
    buf_free(&request);
    buf_free(&answer);
    buf_free(&body);
}
