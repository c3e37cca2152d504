/* Reads single values as LiteLLM does, and keeps secrets out of what is printed. */
#include <ctype.h>
#include <math.h>
#include <stdlib.h>

#include "app/import/litellm_parts.h"

#define WEEK_MS 604800e3

const char *import_format(struct import *im, const char *format, ...) {
    struct buf text = buf_with_limit(MIB);
    va_list arguments;
    va_start(arguments, format);
    buf_vprintf(&text, format, arguments);
    va_end(arguments);
    const char *kept = arena_copy(&im->memory, buf_span(&text)).at;
    im->memory.failed |= text.failed;
    buf_free(&text);
    return kept ? kept : "";
}

json_t *import_keep(struct import *im, json_t *value) {
    return json_array_append_new(im->kept, value) == 0 ? value : NULL;
}

/* LiteLLM knows only the first form. The second is for files that go through envsubst. */
const char *value_variable(struct import *im, struct setting *setting) {
    struct span text = span_of(setting ? setting->text : NULL), name = SPAN_NONE;
    if (span_starts(text, "os.environ/"))
        name = span_after(text, strlen("os.environ/"));
    else if (span_starts(text, "${") && span_ends(text, "}"))
        name = span_head(span_after(text, 2), text.len - 3);
    if (!span_is_word(name, "_") || name.len > IDENTIFIER_MAX)
        return NULL;
    setting_take(setting);
    return arena_copy(&im->memory, name).at;
}

struct setting *variable_in_file(struct import *im, const char *name) {
    return setting_get(setting_get(im->root, "environment_variables"), name);
}

bool variable_is_given(struct import *im, const char *name) {
    return variable_in_file(im, name) || span_trim(span_of(getenv(name))).len;
}

const char *value_now(struct import *im, struct setting *setting) {
    const char *name = value_variable(im, setting);
    if (!name)
        return setting_take(setting);
    if (variable_in_file(im, name))
        return setting_take(variable_in_file(im, name));
    struct span value = span_trim(span_of(getenv(name)));
    setting_remark(setting, value.len ? "it has the value that its variable has now"
                                      : "its variable is not set; set it, and import again");
    return value.len ? arena_copy(&im->memory, value).at : NULL;
}

static const char *declare(struct import *im, const char *name, const struct setting *value) {
    put_text(im->variables, name,
             value ? import_format(im, "%s:%d", value->file, value->line) : "");
    return import_format(im, "${%s}", name);
}

const char *spell_variable(struct import *im, const char *name) {
    struct setting *value = variable_in_file(im, name);
    setting_take(value);
    return declare(im, name, value);
}

const char *spell_text(struct import *im, const char *text) {
    struct buf spelled = buf_with_limit(MIB);
    for (; *text; text++)
        buf_add(&spelled, text[0] == '$' && text[1] == '{' ? SPAN("$$") : (struct span){text, 1});
    const char *kept = import_format(im, "%s", buf_text(&spelled));
    buf_free(&spelled);
    return kept;
}

const char *spell_value(struct import *im, struct setting *setting,
                        bool (*refine)(struct buf *text, struct error *error)) {
    const char *name = value_variable(im, setting), *text = setting_take(setting);
    if (name || !text)
        return name ? spell_variable(im, name) : NULL;
    struct buf refined = buf_with_limit(64 * KIB);
    struct error why = {"it is too long"};
    buf_add_text(&refined, text);
    text = !refined.failed && refine(&refined, &why) ? spell_text(im, buf_text(&refined)) : NULL;
    if (!text)
        setting_remark(setting, import_format(im, "%s", why.message));
    buf_free(&refined);
    return text;
}

/* Never a name that the user may have set for something else, such as OPENAI_API_KEY. */
static const char *name_secret(struct import *im, const char *label, const char *what) {
    char stem[IDENTIFIER_MAX / 2];
    snprintf(stem, sizeof stem, "PACER_%.48s_%.48s", label, what);
    for (char *c = stem; *c; c++)
        *c = (char)(isalnum((unsigned char)*c) ? toupper((unsigned char)*c) : '_');
    const char *name = stem;
    for (int n = 2; !im->memory.failed && (json_object_get(im->variables, name) ||
                                           span_contains(buf_span(&im->sources), name));
         n++)
        name = import_format(im, "%s_%d", stem, n);
    return import_format(im, "%s", name);
}

const char *spell_secret(struct import *im, struct setting *setting, const char *label,
                         const char *what) {
    const char *name = value_variable(im, setting), *text = setting_take(setting);
    if (name && setting_looks_secret(span_of(name)) && !variable_is_given(im, name))
        name = NULL; /* the key itself stands after os.environ/ */
    if (name || !text)
        return name ? spell_variable(im, name) : NULL;
    if (span_starts(span_of(text), "os.environ/") || strstr(text, "${"))
        setting_remark(setting, "pacer cannot name a variable that way, so it has a new one");
    if ((name = json_string_value(json_object_get(im->secrets, text))))
        return import_format(im, "${%s}", name);
    put_text(im->secrets, text, name = name_secret(im, label, what));
    return declare(im, name, setting);
}

/* YAML 1.1 lets digits be grouped by underscores. */
double value_number(struct import *im, struct setting *setting) {
    const char *text = value_now(im, setting);
    char digits[64];
    size_t len = 0;
    double number;
    for (; text && *text && len < sizeof digits; text++)
        if (*text != '_')
            digits[len++] = *text;
    if (text && !*text && span_to_double((struct span){digits, len}, &number) && number >= 0)
        return fabs(number);
    setting_remark(setting, "it is not a number from 0");
    return NAN;
}

int64_t value_seconds_as_ms(struct import *im, struct setting *setting) {
    double ms = 1000 * value_number(im, setting);
    if (ms > WEEK_MS)
        setting_remark(setting, "it became 7 days, which is the most");
    if (ms == 0)
        setting_remark(setting, "pacer takes a time above 0");
    return ms > 0 ? (int64_t)fmax(round(fmin(ms, WEEK_MS)), 1) : NONE;
}

json_t *value_count(struct import *im, struct setting *setting, double most) {
    const char *name = value_variable(im, setting);
    if (name)
        return json_string(spell_variable(im, name));
    double count = value_number(im, setting);
    if (count >= 1 && count <= most)
        return json_integer((json_int_t)count);
    setting_remark(setting, import_format(im, "pacer takes a number from 1 to %.0f", most));
    return NULL;
}

bool value_is_on(struct setting *setting) {
    int word = setting ? span_choice(span_of(setting->text), "false|true|no|yes|off|on") : NONE;
    return word != NONE && setting_take(setting) && word % 2;
}

void put_new(json_t *map, const char *key, json_t *value) {
    if (value)
        json_object_set_new(map, key, value);
}

void put_text(json_t *map, const char *key, const char *spelled) {
    put_new(map, key, spelled ? json_string(spelled) : NULL);
}

struct setting *router_setting(struct import *im, const char *key) {
    return setting_either(setting_get(im->router, key), setting_get(im->library, key));
}

struct setting *deployment_param(struct import *im, const struct deployment *d, const char *key) {
    struct setting *maps[] = {d->params, d->credential, d->entry,
                              setting_get(im->router, "default_litellm_params")};
    struct setting *first = NULL;
    for (size_t i = 0; i < COUNT(maps); i++)
        first = setting_either(first, setting_get(maps[i], key));
    return first;
}
