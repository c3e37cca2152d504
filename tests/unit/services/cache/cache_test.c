#include "unit.h"

#include <stdio.h>

#include "lib/base/random.h"
#include "services/cache/cache.h"

enum { BODY_BYTES = 1000, LIFE = 100 };

static struct cache_key key_of(const char *tenant, const char *workflow, int number) {
    struct cache_key key = {.tenant = span_of(tenant), .workflow = span_of(workflow)};
    struct span fields[] = {key.tenant, key.workflow, {(const char *)&number, sizeof number}};
    assert_true(digest_fields(fields, COUNT(fields), &key.digest));
    return key;
}

static struct cache_entry *made_at(int64_t now) {
    static const char body[BODY_BYTES];
    static const float vector[] = {1, 0};
    return cache_entry_new(&(struct cache_entry){.made_at = now,
                                                 .kept_until = now + LIFE,
                                                 .body = {body, sizeof body},
                                                 .vector = vector,
                                                 .dimensions = COUNT(vector)});
}

static bool put(struct cache *cache, struct cache_key key, const struct claim *maker, size_t limit,
                int64_t now) {
    struct cache_entry *cache_entry = made_at(now);
    bool kept = cache_put(cache, &key, cache_entry, maker, limit);
    cache_entry_release(cache_entry);
    return kept;
}

static bool has(struct cache *cache, struct cache_key key, int64_t since, int64_t now) {
    struct cache_entry *found = cache_get(cache, &key.digest, since, now);
    bool was_found = found != NULL;
    cache_entry_release(found);
    return was_found;
}

static void an_entry_ages_whether_or_not_it_is_used(void **state) {
    (void)state;
    struct cache *cache = cache_new(MIB);
    struct cache_key key = key_of("t", "w", 1);
    assert_true(put(cache, key, NULL, MIB, 10));
    size_t one = cache_bytes(cache);
    assert_true(has(cache, key, 9, 10 + LIFE - 1));
    assert_false(has(cache, key, 10, 11));
    assert_false(has(cache, key, 9, 10 + LIFE));
    assert_true(put(cache, key_of("t", "w", 2), NULL, MIB, 10 + LIFE));
    assert_int_equal(cache_bytes(cache), one);
    cache_free(cache);
}

static void a_flood_evicts_only_its_own_tenant(void **state) {
    (void)state;
    struct cache *cache = cache_new(MIB);
    for (int i = 0; i < 10; i++)
        assert_true(put(cache, key_of("quiet", "w", i), NULL, 64 * KIB, 1));
    for (int i = 0; i < 1000; i++) {
        assert_true(put(cache, key_of("loud", "w", i), NULL, 64 * KIB, 1));
        assert_true(has(cache, key_of("loud", "w", 0), 0, 1)); /* what is in use stays */
        assert_true(cache_bytes(cache) <= 64 * KIB);
    }
    for (int i = 0; i < 10; i++)
        assert_true(has(cache, key_of("quiet", "w", i), 0, 1));
    assert_false(has(cache, key_of("loud", "w", 1), 0, 1));
    assert_false(put(cache, key_of("loud", "w", 1), NULL, BODY_BYTES, 1));
    cache_free(cache);
}

static void tenants_end_up_with_equal_shares(void **state) {
    (void)state;
    enum { TENANTS = 20, PUTS = 6000 };
    struct cache *cache = cache_new(MIB);
    struct random random = {7};
    char names[TENANTS][12];
    for (int i = 0; i < TENANTS; i++)
        snprintf(names[i], sizeof names[i], "%d", i);
    for (int i = 0; i < PUTS; i++) {
        const char *tenant = names[random_below(&random, i % 2 ? TENANTS : 3)];
        put(cache, key_of(tenant, i % 3 ? "a" : "b", i), NULL, 256 * KIB, 1);
        if (i % 100 == 0 && i < PUTS / 2)
            cache_invalidate(cache, i % 400 ? span_of(tenant) : SPAN_NONE, SPAN("b"));
    }
    size_t least = SIZE_MAX, most = 0;
    for (int i = 0; i < TENANTS; i++) {
        size_t count = cache_invalidate(cache, span_of(names[i]), SPAN_NONE);
        least = MIN(least, count);
        most = MAX(most, count);
    }
    assert_true(least >= 8 && most - least <= 1);
    assert_int_equal(cache_bytes(cache), 0);
    cache_free(cache);
}

static void invalidation_covers_more_than_it_frees_at_once(void **state) {
    (void)state;
    struct cache *cache = cache_new(GIB);
    struct cache_entry *kin[8];
    for (int i = 0; i < 5000; i++)
        put(cache, key_of("t", "old", i), NULL, GIB, 1);
    put(cache, key_of("t", "other", 0), NULL, GIB, 1);
    assert_int_equal(cache_invalidate(cache, SPAN_NONE, SPAN("old")), 5000);
    assert_false(has(cache, key_of("t", "old", 4999), 0, 1));
    assert_int_equal(cache_get_family(cache, &(struct digest){0}, 0, 1, kin, COUNT(kin)), 1);
    cache_entry_release(kin[0]);
    assert_true(put(cache, key_of("t", "old", 4999), NULL, 8 * KIB, 1));
    assert_true(has(cache, key_of("t", "other", 0), 0, 1));
    cache_free(cache);
}

static struct loop *loop;

static void stop(struct task *task) {
    (void)task;
    loop_stop(loop);
}

static void followers_get_the_answer_unless_it_was_invalidated(void **state) {
    (void)state;
    struct cache *cache = cache_new(MIB);
    struct task wake = {.run = stop};
    struct cache_entry *found, *answer = made_at(1);
    loop = loop_new(&(struct error){0});
    struct claim first = {.loop = loop, .wake = &wake, .key = key_of("t", "w", 1)};
    struct claim second = first, third = first;
    assert_int_equal(cache_claim(cache, &first, 0, 1, &found), CLAIM_LEAD);
    assert_int_equal(cache_claim(cache, &second, 0, 1, &found), CLAIM_WAIT);
    cache_invalidate(cache, SPAN("t"), SPAN_NONE);
    loop_run(loop);
    assert_int_equal(cache_claim(cache, &second, 0, 1, &found), CLAIM_LEAD);
    assert_int_equal(cache_claim(cache, &third, 0, 1, &found), CLAIM_WAIT);
    assert_false(put(cache, first.key, &first, MIB, 1));
    cache_end_flight(cache, &second, answer, true);
    loop_run(loop);
    assert_int_equal(cache_claim(cache, &third, 0, 1, &found), CLAIM_FOUND);
    assert_ptr_equal(found, answer);
    cache_entry_release(found);
    cache_entry_release(answer);
    cache_release(cache, &first);
    cache_release(cache, &second);
    cache_release(cache, &third);
    loop_free(loop);
    cache_free(cache);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_entry_ages_whether_or_not_it_is_used),
        cmocka_unit_test(a_flood_evicts_only_its_own_tenant),
        cmocka_unit_test(tenants_end_up_with_equal_shares),
        cmocka_unit_test(invalidation_covers_more_than_it_frees_at_once),
        cmocka_unit_test(followers_get_the_answer_unless_it_was_invalidated),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
