/* command.h: the commands, one a file. Each gets the arguments after its name, and returns the exit
 * status. Main thread. Data goes to stdout, all else to stderr. */
#pragma once
#include <signal.h>

#include "app/cli/flags.h"
#include "lib/base/buf.h"

enum { EXIT_OK = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };
enum output_format { FORMAT_TABLE, FORMAT_JSON, FORMAT_CSV };

/* Writes a line, made safe for a terminal. */
void command_print(FILE *to, const char *format, ...) PRINTF_LIKE(2, 3);
/* A remark on stderr, after "pacer: ". */
#define command_note(...) command_print(stderr, "pacer: " __VA_ARGS__)
#define command_fail(status, ...) (command_note(__VA_ARGS__), (status))
/* Ends the process; as a failure if memory ran short or the output could not be written. */
_Noreturn void command_exit(int status);
/* For wrong arguments, which are found before there is anything to undo. */
#define command_refuse(...) command_exit(command_fail(EXIT_USAGE, __VA_ARGS__))

/* Writes `text` to stdout and frees it. Returns `status`, or fails if it is not whole. */
int command_output(struct buf *text, int status);
/* As one word for a shell, and safe for a terminal. */
void command_add_quoted(struct buf *out, struct span text);

struct config_flags;
/* Loads the configuration, or refuses it. */
struct config *command_configure(const struct config_flags *given);

/* Blocks SIGINT, SIGTERM and, if asked, SIGHUP. Call it before any thread starts, so that only this
 * one takes them. */
sigset_t command_block_signals(bool hangup);
/* The first of those to come, or 0 once clock_now has passed `deadline`. */
int command_await_signal(const sigset_t *signals, int64_t deadline);

typedef int command_main(int argc, char **argv);
command_main command_serve, command_demo, command_init, command_import, command_check,
    command_models, command_schema, command_report, command_usage, command_trace, command_why,
    command_suggest, command_whatif, command_experiments, command_migrate, command_jobs,
    command_keys, command_tenants, command_bench, command_compare, command_tokens, command_sim;
