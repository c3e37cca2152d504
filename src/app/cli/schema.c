#include <stdio.h>

#include "app/cli/command.h"
#include "app/cli/flags.h"
#include "core/config/json_schema.h"

int command_schema(int argc, char **argv) {
    const struct usage_page page = {
        .command = "schema",
        .synopsis = "> pacer.schema.json",
        .about =
            "Prints a JSON Schema of the configuration, for an editor's completion and checks."};
    int status;
    if (!flags_parse(&page, argc, argv, &status))
        return status;
    json_t *schema = config_json_schema();
    if (!schema)
        return command_fail(EXIT_FAILED, "out of memory");
    json_dumpf(schema, stdout, JSON_INDENT(1));
    putchar('\n');
    json_decref(schema);
    return EXIT_OK;
}
