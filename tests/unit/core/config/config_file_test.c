/* Which file is read, in a scratch working directory. */
#include "unit.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "core/config/config.h"

static void write_default_file(const char *text) {
    FILE *file = fopen(CONFIG_DEFAULT_FILE, "w");
    INVARIANT(file);
    assert_true(fputs(text, file) >= 0);
    assert_int_equal(fclose(file), 0);
}

static int remove_default_file(void **state) {
    (void)state;
    remove(CONFIG_DEFAULT_FILE);
    return 0;
}

static void expect_data_dir(struct config_flags flags, const char *want) {
    struct error error = {""};
    struct config *found = config_load_location(&flags, &error);
    assert_string_equal(found ? found->data_dir : error.message, want);
    config_release(found);
}

static void an_upstream_needs_no_file(void **state) {
    (void)state;
    struct error error;
    struct config_flags flags = {.upstream = "http://127.0.0.1:9", .workers = NONE};
    struct config *config = config_load(&flags, &error);
    INVARIANT(config);
    assert_true(!config->path && config->any_workflow && config->upstream_count == 1);
    assert_string_equal(config->data_dir, "./pacer-data");
    assert_true(config->passthrough == config->upstreams && config->upstreams->forward_auth);
    assert_ptr_equal(config->unlisted_model->upstream, config->upstreams);
    config_release(config);

    flags.listen = "0.0.0.0:1";
    assert_null(config_load(&flags, &error));
    assert_contains(error.message, "--listen: 0.0.0.0:1 is not a loopback address");
}

static void the_data_dir_needs_no_other_variable(void **state) {
    (void)state;
    expect_data_dir((struct config_flags){0}, "./pacer-data");
    setenv("PLACE", "here", 1);
    write_default_file("data_dir: ${PLACE}/d\nupstreams: {u: {api_key: ${NOT_SET_ANYWHERE}}}\n");
    expect_data_dir((struct config_flags){0}, "./here/d");
    expect_data_dir((struct config_flags){.file = "././pacer.yaml"}, "././here/d");
    expect_data_dir((struct config_flags){.data_dir = "flag"}, "flag");
    expect_data_dir((struct config_flags){.file = "gone"},
                    "cannot read gone: No such file or directory");
}

static void a_broken_link_is_not_a_missing_file(void **state) {
    (void)state;
    assert_int_equal(symlink("gone", CONFIG_DEFAULT_FILE), 0);
    expect_data_dir((struct config_flags){0}, "cannot read pacer.yaml: No such file or directory");
}

int main(void) {
    char directory[] = "/tmp/pacer-config-XXXXXX";
    if (!mkdtemp(directory) || chdir(directory) != 0)
        return 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_upstream_needs_no_file),
        cmocka_unit_test_teardown(the_data_dir_needs_no_other_variable, remove_default_file),
        cmocka_unit_test_teardown(a_broken_link_is_not_a_missing_file, remove_default_file),
    };
    int failures = cmocka_run_group_tests(tests, NULL, NULL);
    rmdir(directory);
    return failures;
}
