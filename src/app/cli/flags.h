/* flags.h: one table per command drives its parsing, its errors and its --help. Main thread.
 * Parsed text borrows argv. */
#pragma once
#include "lib/base/base.h"

enum flag_type {
    FLAG_SWITCH,   /* bool */
    FLAG_TEXT,     /* const char * */
    FLAG_COUNT,    /* int64_t, from `min` to `max` (no upper bound where that is 0) */
    FLAG_NUMBER,   /* double, not negative */
    FLAG_DURATION, /* int64_t milliseconds, written with a unit */
    FLAG_CHOICE,   /* int: the position among the words of `value_name`, as in "table|json" */
    FLAG_LIST,     /* struct flag_list: the flag may be repeated */
};

struct flag_list {
    const char *items[64];
    size_t count;
};

struct flag {
    const char *name; /* without the dashes */
    enum flag_type type;
    void *value; /* left as it is when the flag is not given */
    const char *value_name, *help;
    char letter; /* the short form, or 0 */
    int64_t min, max;
};

struct usage_page {
    const char *command;  /* "report" */
    const char *synopsis; /* what follows the command, such as "[ID] [flags]" */
    const char *about;
    const struct flag *flags;
    size_t flag_count;
    struct flag_list *operands; /* gets the arguments that are not flags; NULL refuses them */
};

#define FLAGS(rows) .flags = (rows), .flag_count = COUNT(rows)

/* Ends the process after printing help, or an error. */
void flags_read(int argc, char **argv, struct usage_page page);
