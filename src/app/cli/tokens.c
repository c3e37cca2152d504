#include <errno.h>
#include <inttypes.h>

#include "app/cli/command.h"
#include "core/tokens/estimate.h"
#include "core/tokens/tokenizer.h"
#include "lib/base/text.h"

#define TEXT_MAX (256 * MIB)

static int print_count(struct tokenizer *tokenizer, const char *path, struct buf *text) {
    bool is_stdin = strcmp(path, "-") == 0;
    const char *name = is_stdin ? "the standard input" : path;
    if (is_stdin ? !buf_add_stream(text, stdin) : !buf_add_file(text, path))
        return command_fail(EXIT_FAILED, "cannot read %s: %s", name, strerror(errno));
    struct span all = buf_span(text);
    if (!text_is_utf8(all))
        return command_fail(EXIT_FAILED, "%s is not UTF-8", name);
    int64_t tokens =
        tokenizer ? tokenizer_count(tokenizer, all) : estimate_tokens(estimate_text(all));
    if (tokens == NONE)
        return command_fail(EXIT_FAILED,
                            "%s is too much for the memory, or for the tokenizer's pattern", name);
    printf("%" PRId64 "\n", tokens);
    return EXIT_OK;
}

int command_tokens(int argc, char **argv) {
    const char *name = NULL;
    struct flag_list files = {0};
    const struct flag flags[] = {
        {"tokenizer", FLAG_TEXT, &name, "NAME",
         .help = "o200k_base, cl100k_base, a .tiktoken file or a tokenizer.json"},
    };
    flags_read(
        argc, argv,
        (struct usage_page){
            "tokens", "[FILE...] [flags]",
            "Prints the number of tokens in each file, or in the standard input, one a line.\n"
            "Without --tokenizer it prints the estimate, before any calibration.",
            FLAGS(flags), .operands = &files});
    struct error error;
    struct tokenizer *tokenizer = name ? tokenizer_open(name, &error) : NULL;
    if (name && !tokenizer)
        command_refuse("%s", error.message);
    if (!files.count)
        files.items[files.count++] = "-";
    int status = EXIT_OK;
    for (size_t i = 0; i < files.count && status == EXIT_OK; i++) {
        struct buf text = buf_with_limit(TEXT_MAX);
        status = print_count(tokenizer, files.items[i], &text);
        buf_free(&text);
    }
    return status;
}
