/* A request that is accepted stays one that is accepted, once edited or packed, and its
 * cap never rises. */
#include "core/api/accept.h"
#include "core/api/codec.h"
#include "core/context/packer.h"
#include "fuzz.h"
#include "lib/base/text.h"

static struct request_facts read_again(enum api api, struct span text) {
    struct jdoc doc = {.max_depth = 128};
    struct request_facts facts;
    struct request_names names;
    struct error error;
    const struct jnode *body = jdoc_scan(&doc, text);
    CHECK(body && text_is_utf8(text));
    CHECK(request_read(api, body, &facts, &names, &error));
    jdoc_free(&doc);
    return facts;
}

static void edit(enum api api, struct span text, const struct jnode *body,
                 const struct request_facts *facts, const struct request_shape *shape) {
    struct jedit edits;
    struct error error;
    struct span parts[JEDIT_PARTS_MAX];
    struct buf out = buf_with_limit(OUTPUT_MAX);
    jedit_init(&edits, text, OUTPUT_MAX);
    size_t count = request_edit(api, body, facts, shape, &edits, &(unsigned){0}, &error)
                       ? jedit_finish(&edits, parts)
                       : 0;
    for (size_t i = 0; i < count; i++)
        buf_add(&out, parts[i]);
    if (count) {
        int64_t cap = read_again(api, buf_span(&out)).max_output_tokens;
        CHECK(facts->max_output_tokens == NONE || (cap != NONE && cap <= facts->max_output_tokens));
        CHECK(shape->max_output_tokens == NONE || !codecs[api]->generates ||
              (cap != NONE && cap <= shape->max_output_tokens));
    }
    buf_free(&out);
    jedit_free(&edits);
}

static void pack(enum api api, struct span text, unsigned choice) {
    static const char *tools[] = {"weather"};
    struct pack_options options = {.api = api,
                                   .settings = {.max_items = choice & 1 ? 1 : NONE,
                                                .max_tool_result_tokens = choice & 2 ? 16 : NONE,
                                                .tools = {tools, choice & 4 ? 1 : 0}},
                                   .cuts_history = choice & 8,
                                   .caps = {8 + (choice >> 4) * 16},
                                   .cap_count = 1,
                                   .json_depth = 128,
                                   .transcript_limit = choice & 16 ? KIB : 0};
    struct packed packed;
    if (pack_request(&options, text, NULL, &packed) == PACK_FITS && packed.body.len) {
        CHECK(!read_again(api, buf_span(&packed.body)).has_pacer_member);
        struct buf out = buf_with_limit(OUTPUT_MAX);
        if (packed.slot.tokens && pack_add_summary(&options, buf_span(&packed.body), packed.slot,
                                                   SPAN("a \"summary\"\n"), &out) > 0)
            read_again(api, buf_span(&out));
        buf_free(&out);
    }
    packed_free(&packed);
}

static void fuzz(struct span input) {
    enum api api = take_byte(&input) % API_COUNT;
    unsigned choice = take_byte(&input), packing = take_byte(&input);
    struct jdoc doc = {.max_depth = 64, .skip_array_numbers = true};
    const struct jnode *body = text_is_utf8(input) ? jdoc_scan(&doc, input) : NULL;
    struct request_facts facts;
    struct request_names names;
    struct error error;
    if (body && request_read(api, body, &facts, &names, &error)) {
        struct request_shape shape = {
            .kind = (choice >> 4) % KIND_COUNT,
            .model = SPAN("other"),
            .max_output_tokens = choice & 1 ? 2000 : NONE,
            .thinking = {choice & 2 ? EFFORT_LOW : EFFORT_UNSET, choice & 2 ? 1024 : NONE},
            .instructions = choice & 4 ? SPAN("Be \"brief\".") : SPAN_NONE,
            .add_usage = choice & 8};
        edit(api, input, body, &facts, &shape);
        pack(api, input, packing);
        struct buf newest = buf_with_limit(OUTPUT_MAX);
        request_add_newest_user_text(api, body, 50, &newest);
        CHECK(newest.len <= 50 && text_is_utf8(buf_span(&newest)));
        buf_free(&newest);
    }
    jdoc_free(&doc);
}
