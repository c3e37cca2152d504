#include <errno.h>

#include "app/cli/command.h"
#include "core/config/config.h"
#include "lib/base/text.h"

static const char starter[] =
    "# pacer's configuration. \"pacer check\" validates it, and \"pacer serve\" runs it.\n"
    "listen: 127.0.0.1:4100\n"
    "data_dir: pacer-data          # traces go here, relative to this file\n"
    "\n"
    "upstreams:\n"
    "  openai:\n"
    "    url: https://api.openai.com/v1\n"
    "    api_key: ${OPENAI_API_KEY}\n"
    "  # anthropic:                # a second provider, for when the first one fails\n"
    "  #   url: https://api.anthropic.com/v1\n"
    "  #   api_key: ${ANTHROPIC_API_KEY}\n"
    "  # local:\n"
    "  #   url: http://127.0.0.1:8000/v1\n"
    "  #   kind: vllm              # or sglang, llamacpp, ollama, tgi\n"
    "\n"
    "# Their prices and limits are built in: \"pacer models\" shows them.\n"
    "models:\n"
    "  fast:\n"
    "    upstream: openai\n"
    "    name: gpt-4.1-mini\n"
    "  careful:\n"
    "    upstream: openai\n"
    "    name: gpt-4.1\n"
    "    # price: {input: 2.00, output: 8.00}   # USD a million tokens, if yours differ\n"
    "  # spare:\n"
    "  #   upstream: anthropic\n"
    "  #   name: claude-sonnet-5\n"
    "\n"
    "# A workflow is one feature of your product, with one budget.\n"
    "# A call picks it by sending its name as the model.\n"
    "workflows:\n"
    "  rewrite:                    # someone is waiting in mid-sentence\n"
    "    models: [fast]\n"
    "    max_ttft_ms: 800          # a target for the first token; a miss is recorded\n"
    "    max_total_ms: 5000        # a hard deadline\n"
    "    max_input_tokens: 2000    # longer input is refused\n"
    "    max_output_tokens: 120    # a request may ask for less\n"
    "    error_budget: 2%          # the share of calls that may fail or miss a target\n"
    "\n"
    "  error_explanation:\n"
    "    models: [fast]\n"
    "    max_ttft_ms: 1500\n"
    "    max_total_ms: 10000\n"
    "    max_input_tokens: 4000\n"
    "    max_output_tokens: 250\n"
    "    error_budget: 2%\n"
    "    instructions: Give the likeliest cause first, then the fix.   # joins the system prompt\n"
    "\n"
    "  support_answer:\n"
    "    models: [careful]         # [careful, spare] turns to spare if careful fails or lags\n"
    "    max_ttft_ms: 2500\n"
    "    max_tpot_ms: 35           # a target for the time per output token\n"
    "    max_total_ms: 30000\n"
    "    max_input_tokens: 9000\n"
    "    max_output_tokens: 700\n"
    "    error_budget: 2%\n"
    "    # fallback_reply:         # the answer when every model has failed\n"
    "    #   text: Sorry, we cannot answer right now. Please try again in a few minutes.\n"
    "\n"
    "  technical_plan:\n"
    "    models: [careful]\n"
    "    max_ttft_ms: 4000\n"
    "    max_total_ms: 60000\n"
    "    max_input_tokens: 16000\n"
    "    max_output_tokens: 1200\n"
    "    error_budget: 2%\n"
    "    on_deadline: truncate     # finish as if out of tokens, and keep the text\n"
    "\n"
    "  background_report:          # nobody is watching\n"
    "    class: background         # queue behind other calls, and never race a backup\n"
    "    models: [fast]\n"
    "    max_ttft_ms: 60000\n"
    "    max_total_ms: 900000\n"
    "    max_input_tokens: 100000\n"
    "    max_output_tokens: 4000\n";

/* Apart, as C promises no literal of over 4,095 bytes. */
static const char starter_alerts[] =
    "\n"
    "# Your plans. A call names one in x-pacer-tier, or else is in the tier \"default\".\n"
    "tiers:\n"
    "  free: {weight: 1}           # a tenant's share of a full queue\n"
    "  pro: {weight: 4}\n"
    "  enterprise: {weight: 8}\n"
    "\n"
    "# Alerts go to the log and the dashboard. To be told as well, name a webhook in \"notify\".\n"
    "webhooks:\n"
    "  # oncall:\n"
    "  #   url: https://hooks.slack.com/services/YOUR/WEBHOOK/PATH\n"
    "  #   format: slack           # or json, with a secret to sign it\n"
    "\n"
    "alerts:\n"
    "  - name: slow_first_token\n"
    "    metric: ttft_ms.p95       # any column of \"pacer report\"\n"
    "    above: 3000\n"
    "    for: 10m\n"
    "    workflow: [rewrite, error_explanation, support_answer]\n"
    "    by: workflow              # each is watched by itself\n"
    "    # notify: oncall\n"
    "\n"
    "  - name: dearer_successes\n"
    "    metric: cost_per_success\n"
    "    above_baseline: 30%\n"
    "    baseline: 7d\n"
    "    window: 1h\n"
    "    by: workflow\n"
    "    # notify: oncall\n"
    "\n"
    "  - name: timeouts\n"
    "    metric: timeout_rate\n"
    "    above: 2%\n"
    "    window: 30m\n"
    "    min_calls: 50\n"
    "    tier: [pro, enterprise, default]   # the paid tiers, and calls that name none\n"
    "    by: tier\n"
    "    # notify: oncall\n"
    "\n"
    "  - name: retries\n"
    "    metric: retry_rate\n"
    "    above: 10%\n"
    "    for: 5m\n"
    "    by: workflow\n"
    "    # notify: oncall\n"
    "\n"
    "  - name: error_budget_burn\n"
    "    metric: burn_rate         # at 1, a workflow uses exactly its error_budget\n"
    "    above: 6\n"
    "    window: 1h\n"
    "    min_calls: 50\n"
    "    by: workflow\n"
    "    # notify: oncall\n";

/* On failure errno says why. */
static bool write_starter(const char *path, bool force) {
    FILE *file = fopen(path, force ? "we" : "wxe");
    if (!file)
        return false;
    bool written = fputs(starter, file) >= 0 && fputs(starter_alerts, file) >= 0;
    written &= fclose(file) == 0;
    if (!written && !force) { /* half a file would block the next try */
        int cause = errno;
        remove(path);
        errno = cause;
    }
    return written;
}

static void print_next_steps(const char *path) {
    struct buf shown = buf_with_limit(64 * KIB), flag = buf_with_limit(64 * KIB);
    text_add_printable(&shown, span_of(path));
    if (strcmp(path, CONFIG_DEFAULT_FILE) != 0) {
        buf_add_text(&flag, " -c ");
        command_add_quoted(&flag, span_of(path));
    }
    const char *file_flag = buf_text(&flag);
    fprintf(
        stderr,
        "Wrote %s. Edit its upstream, models and budgets, then:\n\n"
        "  export OPENAI_API_KEY=...\n"
        "  pacer check%s\n"
        "  pacer serve%s\n\n"
        "Point your SDK at http://127.0.0.1:4100/v1, and send a workflow's name as the model.\n",
        buf_text(&shown), file_flag, file_flag);
    buf_free(&shown);
    buf_free(&flag);
}

int command_init(int argc, char **argv) {
    const char *path = CONFIG_DEFAULT_FILE;
    bool force = false;
    const struct flag flags[] = {
        {"config", FLAG_TEXT, &path, "FILE", "The file to write (default: ./pacer.yaml)",
         .letter = 'c'},
        {"force", FLAG_SWITCH, &force, .help = "Overwrite the file if it exists"},
    };
    flags_read(argc, argv,
               (struct usage_page){"init", "[flags]", "Writes a commented starter configuration.",
                                   FLAGS(flags)});
    if (write_starter(path, force)) {
        print_next_steps(path);
        return EXIT_OK;
    }
    if (errno == EEXIST)
        return command_fail(EXIT_FAILED, "%s already exists; --force overwrites it", path);
    return command_fail(EXIT_FAILED, "cannot write %s: %s", path, strerror(errno));
}
