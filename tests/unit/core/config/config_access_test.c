/* Keys, tenants, tiers and upstream capacity in the configuration. */
#include <math.h>

#include "configs.h"
#include "lib/base/buf.h"

#define BASE                                                                                       \
    "upstreams: {u: {url: http://127.0.0.1:1}}\n"                                                  \
    "models: {paid: {price: {input: 1, output: 1}}, bare: }\n"
#define SPLIT BASE "workflows: {default: {models: paid}, lab: {models: bare}}\n"
#define CAPPED "tiers: {free: {per_user: {usd_per_day: 1}}}\ntenants: {acme: {tier: free}}\n"
#define SHA256_OF_ABC "BA7816BF8F01CFEA414140DE5DAE2223b00361a396177a9cb410ff61f20015ad"

static void concurrency_follows_the_kind(void **state) {
    (void)state;
    struct config *config = config_from(
        "upstreams: {a: {url: http://a, kind: vllm}, b: {url: http://b, tokens_per_minute: 9},"
        " c: {url: http://c, kind: tgi, concurrency: unlimited}, d: {url: http://d, concurrency: "
        "3},"
        " e: {url: http://e, concurrency: auto}}");
    const int64_t wanted[] = {CONCURRENCY_AUTO, CONCURRENCY_UNLIMITED, CONCURRENCY_UNLIMITED, 3,
                              CONCURRENCY_AUTO};
    for (size_t i = 0; i < COUNT(wanted); i++)
        assert_int_equal(config->upstreams[i].concurrency, wanted[i]);
    assert_int_equal(config->upstreams[1].tokens_per_minute, 9);
    assert_int_equal(config->upstreams[1].requests_per_minute, NONE);
    assert_false(config->names_tiers || quota_is_set(&config->spend));
    config_release(config);
}

static void tiers_fall_back_to_default(void **state) {
    (void)state;
    struct config *config = config_from(
        BASE "tenants: {acme: {tier: pro}, beta: }\n"
             "tiers: {pro: {weight: 3, max_concurrency: 2, per_user: {tokens_per_minute: 5}}}");
    const struct tier *pro = config_tier(config, SPAN("pro")),
                      *other = config_tier(config, SPAN("x"));
    assert_true(pro->weight == 3 && other->weight == 1 && isnan(pro->per_tenant.usd_per_day));
    assert_int_equal(pro->per_tenant.max_concurrency, 2);
    assert_int_equal(pro->per_user.tokens_per_minute, 5);
    assert_false(quota_is_set(&other->per_tenant) || quota_is_set(&other->per_user));
    assert_ptr_equal(config_tenant(config, SPAN("acme"))->tier, pro);
    assert_ptr_equal(config_tenant(config, SPAN("beta"))->tier, other);
    config_release(config);
}

static void finds_each_of_many_keys(void **state) {
    (void)state;
    struct buf text = buf_with_limit(MIB);
    buf_add_text(&text, BASE "keys:\n- {name: hashed, key_sha256: " SHA256_OF_ABC "}\n");
    for (int i = 0; i < 2000; i++)
        buf_printf(&text, "- {name: n%d, key: k%d}\n", i, i);
    struct config *config = config_from(buf_text(&text));
    for (int i = 0; i < 4000; i++) {
        buf_clear(&text);
        buf_printf(&text, "k%d", i);
        const struct access_key *key = config_key(config, buf_span(&text));
        assert_int_equal(key != NULL, i < 2000);
        if (key)
            assert_string_equal(key->name + 1, buf_text(&text) + 1);
    }
    assert_non_null(config_key(config, SPAN("abc")));
    assert_null(config_key(config, SPAN(SHA256_OF_ABC)));
    config_release(config);
    buf_free(&text);
}

static void mistakes_are_named_and_show_no_key(void **state) {
    (void)state;
    static const char *const rows[][2] = {
        {BASE "keys:", "expected a list"},
        {BASE "keys: {hunter2: acme}", "expected a list"},
        {BASE "keys: [hunter2]", "keys.1: expected a map"},
        {BASE "keys: [{name: a, key:hunter2}]", "a colon and a space"},
        {BASE "keys: [{name: a}]", "exactly one of"},
        {BASE "keys: [{key: hunter2}]", "\"name\" is missing"},
        {BASE "keys: [{name: hunter2, key: hunter2}]", "not be the key itself"},
        {BASE "keys: [{name: a, key_sha256: hunter2}]", "64 hexadecimal"},
        {BASE "keys: [{name: a, key: hunter2}, {name: b, key: hunter2}]", "the same key"},
        {BASE "keys: [{name: a, key: hunter2}, {name: a, key: x}]", "two keys are named"},
        {BASE "keys: [{name: a, key: hunter2, workflows: [defualt]}]", "did you mean"},
        {BASE "keys: [{name: a, key: hunter2, workflows: []}]", "cannot be empty"},
        {BASE "keys: [{name: a, key: hunter2, aprover: true}]", "unknown key"},
        {"upstreams: {u: {url: http://u, forward_auth: true}}\nkeys: [{name: a, key: hunter2}]",
         "forward_auth"},
        {"upstreams: {u: {url: http://u, concurrency: 0}}", "auto, unlimited or"},
        {BASE "tenants: {acme: {tier: pro}}", "unknown tier"},
        {BASE "tiers: {pro: {weight: 0}}", "from 0.001"},
        {BASE "tiers: {pro: }\nworkflows: {w: {rules: {when: {tier: por}, set: {resume: on}}}}",
         "unknown tier"},
        {BASE "spend: {max_concurrency: 1}", "unknown key"},
        {BASE "spend: {usd_per_day: 1}",
         "spend: a limit on spend needs a price for model \"bare\""},
        {"upstreams: {u: {url: http://u}}\nspend: {usd_per_day: 1}", "needs \"models\""},
        {SPLIT CAPPED, "tiers.free: a limit on spend"},
        {SPLIT CAPPED "keys: [{name: a, key: hunter2, tenant: acme}]", "workflow \"lab\""},
    };
    for (size_t i = 0; i < COUNT(rows); i++) {
        struct error error;
        if (config_parse(span_of(rows[i][0]), &(struct config_flags){.workers = NONE}, &error))
            fail_msg("accepted: %s", rows[i][0]);
        assert_contains(error.message, rows[i][1]);
        assert_null(strstr(error.message, "hunter2"));
    }
}

static void a_model_out_of_a_limits_reach_needs_no_price(void **state) {
    (void)state;
    config_release(config_from(SPLIT CAPPED "keys: [{name: a, key: x, tenant: acme, workflows: "
                                            "default}, {name: b, key: y, tenant: staff}]"));
    config_release(config_from(BASE CAPPED "workflows: {default: {models: paid, rules: {when: "
                                           "{tier: default}, set: {models: bare}}}}"));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(concurrency_follows_the_kind),
        cmocka_unit_test(tiers_fall_back_to_default),
        cmocka_unit_test(finds_each_of_many_keys),
        cmocka_unit_test(mistakes_are_named_and_show_no_key),
        cmocka_unit_test(a_model_out_of_a_limits_reach_needs_no_price),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
