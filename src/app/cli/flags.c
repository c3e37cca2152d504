#include "app/cli/flags.h"

#include <inttypes.h>

#include "app/cli/command.h"
#include "lib/base/error.h"
#include "lib/base/text.h"
#include "lib/base/units.h"

enum { FORM_WIDTH = 30 };

static void print_help(const struct usage_page *page) {
    printf("Usage: pacer %s %s\n\n%s\n\n", page->command, page->synopsis, page->about);
    for (size_t i = 0; i < page->flag_count; i++) {
        const struct flag *flag = &page->flags[i];
        char letter[] = {'-', flag->letter, ',', ' ', '\0'}, form[128];
        snprintf(form, sizeof form, "%s--%s %s", flag->letter ? letter : "", flag->name,
                 flag->value_name ? flag->value_name : "");
        if (strlen(form) > FORM_WIDTH)
            printf("  %s\n  %*s %s\n", form, FORM_WIDTH, "", flag->help);
        else
            printf("  %-*s %s\n", FORM_WIDTH, form, flag->help);
    }
}

static bool append(struct flag_list *list, const char *item, struct error *error) {
    if (list->count == COUNT(list->items))
        return FAIL(error, "at most %zu values fit", COUNT(list->items));
    list->items[list->count++] = item;
    return true;
}

static bool set_count(const struct flag *flag, struct span text, struct error *error) {
    int64_t *count = flag->value;
    if (span_to_count(text, count) && *count >= flag->min && (!flag->max || *count <= flag->max))
        return true;
    if (flag->max)
        return FAIL(error, "expected a whole number from %" PRId64 " to %" PRId64, flag->min,
                    flag->max);
    return FAIL(error, "expected a whole number, %" PRId64 " or more", flag->min);
}

static bool set_value(const struct flag *flag, const char *text, struct error *error) {
    switch (flag->type) {
    case FLAG_SWITCH:
        return FAIL(error, "it takes no value");
    case FLAG_TEXT:
        *(const char **)flag->value = text;
        return true;
    case FLAG_COUNT:
        return set_count(flag, span_of(text), error);
    case FLAG_NUMBER:
        return (span_to_double(span_of(text), flag->value) && *(double *)flag->value >= 0) ||
               FAIL(error, "expected a number, 0 or more");
    case FLAG_DURATION:
        return units_parse_duration(span_of(text), flag->value) ||
               FAIL(error, "expected a duration with a unit, such as 30s, 15m, 1h or 7d");
    case FLAG_CHOICE:
        return (*(int *)flag->value = span_choice(span_of(text), flag->value_name)) != NONE ||
               FAIL(error, "expected %s", flag->value_name);
    case FLAG_LIST:
        return append(flag->value, text, error);
    }
    return false;
}

static const struct flag *find_flag(const struct usage_page *page, struct span written,
                                    struct error *error) {
    bool is_long = span_starts(written, "--");
    struct spelling spelling = {.word = span_after(written, is_long ? 2 : 1)};
    for (size_t i = 0; i < page->flag_count; i++) {
        const struct flag *flag = &page->flags[i];
        if (is_long ? span_is(spelling.word, flag->name)
                    : written.len == 2 && written.at[1] == flag->letter)
            return flag;
        spelling_offer(&spelling, flag->name);
    }
    if (spelling.best)
        return FAIL_NULL(error, "unknown flag %.*s; did you mean --%s?", SPAN_ARG(written),
                         spelling.best);
    return FAIL_NULL(error, "unknown flag %.*s", SPAN_ARG(written));
}

/* Takes the argument at `*at`, and the one after it if that is its value. */
static bool take_argument(const struct usage_page *page, int argc, char **argv, int *at,
                          struct error *error) {
    const char *argument = argv[*at];
    if (argument[0] != '-' || argument[1] == '\0')
        return page->operands ? append(page->operands, argument, error)
                              : FAIL(error, "unexpected argument \"%s\"", argument);
    const char *equals = strchr(argument, '=');
    const struct flag *flag =
        find_flag(page, equals ? span_between(argument, equals) : span_of(argument), error);
    if (!flag)
        return false;
    if (flag->type == FLAG_SWITCH && !equals) {
        *(bool *)flag->value = true;
        return true;
    }
    if (!equals && *at + 1 == argc)
        return FAIL(error, "--%s needs a value: %s", flag->name, flag->value_name);
    const char *text = equals ? equals + 1 : argv[++*at];
    return set_value(flag, text, error) ||
           FAIL(error, "--%s \"%.80s\": %s", flag->name, text, error->message);
}

void flags_read(int argc, char **argv, struct usage_page page) {
    struct error error;
    for (int at = 0; at < argc; at++) {
        if (strcmp(argv[at], "--help") == 0 || strcmp(argv[at], "-h") == 0) {
            print_help(&page);
            command_exit(EXIT_OK);
        }
        if (!take_argument(&page, argc, argv, &at, &error))
            command_refuse("%s (see \"pacer %s --help\")", error.message, page.command);
    }
}
