/* A LiteLLM file is refused with a reason, or gives a configuration that loads. */
#include "app/import/litellm.h"
#include "core/config/config.h"
#include "fuzz.h"

/* Unless it needs what is not here: a variable, or a credential's file. */
static void expect_to_load(const struct imported *out) {
    struct error error;
    struct config *config =
        config_parse(buf_span(&out->config),
                     &(struct config_flags){.file = "nowhere/pacer.yaml", .workers = NONE}, &error);
    if (!config && !strstr(error.message, "environment variable") &&
        !strstr(error.message, "credentials_file")) {
        fprintf(stderr, "%s\n%.*s", error.message, SPAN_ARG(buf_span(&out->config)));
        CHECK(config);
    }
    config_release(config);
}

static void fuzz(struct span input) {
    if (span_contains(input, "/dev") || span_contains(input, "/proc") ||
        span_contains(input, "/sys"))
        return;
    setenv("KEY", "0123456789abcdef", 1);
    struct imported out = {buf_with_limit(OUTPUT_MAX), buf_with_limit(OUTPUT_MAX),
                           buf_with_limit(OUTPUT_MAX)};
    struct error error = {""};
    if (litellm_import(input, "litellm.yaml", false, &out, &error))
        expect_to_load(&out);
    else
        CHECK(error.message[0]);
    buf_free(&out.config);
    buf_free(&out.variables);
    buf_free(&out.losses);
}
