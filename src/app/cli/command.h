/* command.h: the commands, one a file. Each gets the arguments after its name, and returns the exit
 * status. Main thread. Data goes to stdout, all else to stderr. */
#pragma once
#include "lib/base/base.h"

enum { EXIT_OK = 0, EXIT_FAILED = 1, EXIT_USAGE = 2 };

/* Prints "pacer: " and the message, made safe for a terminal. Returns `status`. */
int command_fail(int status, const char *format, ...) PRINTF_LIKE(2, 3);

struct config;
struct config_flags;
struct usage_page;
/* Parses the page's flags, which fill `given`, and loads that configuration. NULL when the command
 * should end with `*status`. */
struct config *command_configure(const struct usage_page *page, int argc, char **argv,
                                 const struct config_flags *given, int *status);

int command_serve(int argc, char **argv);
int command_demo(int argc, char **argv);
int command_init(int argc, char **argv);
int command_check(int argc, char **argv);
int command_models(int argc, char **argv);
int command_schema(int argc, char **argv);
int command_report(int argc, char **argv);
int command_usage(int argc, char **argv);
int command_trace(int argc, char **argv);
int command_why(int argc, char **argv);
int command_suggest(int argc, char **argv);
int command_migrate(int argc, char **argv);
int command_jobs(int argc, char **argv);
int command_bench(int argc, char **argv);
int command_compare(int argc, char **argv);
int command_tokens(int argc, char **argv);
int command_sim(int argc, char **argv);
