#include "app/cli/command.h"
#include "core/config/json_schema.h"

int command_schema(int argc, char **argv) {
    flags_read(
        argc, argv,
        (struct usage_page){
            "schema", "> pacer.schema.json",
            "Prints a JSON Schema of the configuration, for an editor's completion and checks.",
            .flags = NULL});
    json_t *schema = config_json_schema();
    if (!schema)
        return command_fail(EXIT_FAILED, "out of memory");
    json_dumpf(schema, stdout, JSON_INDENT(1));
    putchar('\n');
    json_decref(schema);
    return EXIT_OK;
}
