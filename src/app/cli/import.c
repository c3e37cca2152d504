#include "app/cli/command.h"
#include "app/import/litellm.h"

static void print_list(const char *title, struct span lines) {
    if (lines.len)
        command_note("%s", title);
    while (lines.len) {
        struct span line = span_cut(&lines, '\n');
        fprintf(stderr, "  %.*s\n", SPAN_ARG(line));
    }
}

int command_import(int argc, char **argv) {
    struct flag_list words = {0};
    flags_read(
        argc, argv,
        (struct usage_page){
            "import", "litellm FILE",
            "Prints a pacer configuration for a LiteLLM proxy's, under the same model names.\n"
            "Secrets become variables. Those, and each setting that is not carried over, are\n"
            "listed on stderr and at the top of the output. FILE may be - for stdin.",
            .operands = &words});
    if (words.count != 2 || strcmp(words.items[0], "litellm") != 0)
        command_refuse("expected: pacer import litellm FILE");
    bool is_piped = strcmp(words.items[1], "-") == 0;
    const char *file = is_piped ? "stdin" : words.items[1];
    struct buf text = buf_with_limit(IMPORT_FILE_MAX);
    struct imported out = {buf_with_limit(IMPORT_FILE_MAX), buf_with_limit(IMPORT_FILE_MAX),
                           buf_with_limit(IMPORT_FILE_MAX)};
    struct error error = {"cannot read stdin, or it holds more than 4 MiB"};
    bool is_good = (is_piped ? buf_add_stream(&text, stdin) : buf_read_file(&text, file, &error)) &&
                   litellm_import(buf_span(&text), file, true, &out, &error);
    print_list("not carried over, or changed:", buf_span(&out.losses));
    print_list("set these variables, then run \"pacer check\":", buf_span(&out.variables));
    int status = is_good ? command_output(&out.config, EXIT_OK)
                         : command_fail(EXIT_USAGE, "%s", error.message);
    buf_free(&text);
    buf_free(&out.config);
    buf_free(&out.variables);
    buf_free(&out.losses);
    return status;
}
