/* However a batch's input is split, its requests and errors are the same, and the errors JSON. */
#include "features/jobs/batch_input.h"
#include "features/jobs/file_rows.h"
#include "fuzz.h"

static const struct config *the_config(void) {
    static const struct config *config;
    struct error error;
    if (!config)
        config =
            config_parse(SPAN("upstreams: {u: {url: 'http://127.0.0.1:1'}}\n"
                              "models: {m: {upstream: u}}\n"
                              "workflows: {w: {models: [m]}}\n"
                              "limits: {body: 256B, job_items: 8}\n"),
                         &(struct config_flags){.file = "pacer.yaml", .workers = NONE}, &error);
    CHECK(config);
    return config;
}

static struct buf read_lines(struct span text, size_t piece_len) {
    struct buf seen = buf_with_limit(OUTPUT_MAX);
    struct batch_input input;
    batch_input_start(&input, the_config(), SPAN("/v1/chat/completions"), SPAN_NONE);
    buf_add_char(&seen, '[');
    while (!input.has_ended) {
        CHECK(!input.has_all);
        batch_input_make_room(&input);
        buf_add(&input.text, take_piece(&text, piece_len));
        input.has_all = !text.len;
        for (struct job_request request; batch_input_next(&input, &request);)
            buf_printf(&seen, "%.*s,%.*s,", SPAN_ARG(request.custom_id), SPAN_ARG(request.body));
    }
    CHECK(input.count || input.error_count);
    buf_printf(&seen, "[%s]]", buf_text(&input.errors));
    batch_input_free(&input);
    return seen;
}

static void fuzz(struct span input) {
    size_t piece_len = 1 + take_byte(&input);
    struct buf whole = read_lines(input, FILE_PART_BYTES), split = read_lines(input, piece_len);
    struct jdoc doc = {.max_depth = CONFIG_JSON_DEPTH_MAX};
    CHECK(span_equal(buf_span(&whole), buf_span(&split)) && jdoc_scan(&doc, buf_span(&whole)));
    jdoc_free(&doc);
    buf_free(&whole);
    buf_free(&split);
}
