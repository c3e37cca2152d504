#include "lib/base/map.h"

#include "unit.h"

enum { MANY = 5000 };

struct item {
    uint64_t id;
    struct map_node node;
};

static struct item items[MANY];

static struct item *find(const struct map *map, uint64_t id) {
    return MAP_FIND(map, MAP_KEY(id), struct item, node);
}

static void fill(struct map *map, uint64_t distinct) {
    for (size_t i = 0; i < MANY; i++) {
        items[i] = (struct item){.id = i % distinct};
        map_add(map, &items[i].node, MAP_KEY(items[i].id));
    }
}

static void test_members_are_found_until_they_are_removed(void **state) {
    (void)state;
    struct map map = {0};
    assert_null(find(&map, 0));
    assert_null(map_next(&map, NULL));
    fill(&map, MANY);
    size_t seen = 0;
    MAP_EACH(node, &map) {
        seen++;
        if (CONTAINER_OF(node, struct item, node)->id % 2)
            map_remove(&map, node);
    }
    assert_int_equal(seen, MANY);
    map_remove(&map, &items[1].node);
    assert_int_equal(map.count, MANY / 2);
    for (size_t i = 0; i < MANY; i++)
        assert_ptr_equal(find(&map, i), i % 2 ? NULL : &items[i]);
    map_free(&map);
    assert_null(find(&map, 0));
}

static void test_equal_keys_come_newest_first_after_growth(void **state) {
    (void)state;
    struct map map = {0};
    fill(&map, 10);
    size_t at = MANY + 3;
    for (struct map_node *node = &find(&map, 3)->node; node; node = map_find_next(node))
        assert_ptr_equal(node, &items[at -= 10].node);
    assert_int_equal(at, 3);
    map_free(&map);
}

static void test_every_byte_and_the_length_reach_the_hash(void **state) {
    (void)state;
    char key[40] = {0};
    for (size_t len = 1; len <= sizeof key; len++) {
        uint64_t zeros = map_hash((struct span){key, len});
        assert_int_not_equal(zeros, map_hash((struct span){key, len - 1}));
        for (size_t i = 0; i < len; i++) {
            key[i] = (char)0x80;
            assert_int_not_equal(zeros, map_hash((struct span){key, len}));
            key[i] = 0;
        }
    }
    assert_int_equal(map_hash(SPAN_NONE), map_hash(SPAN("")));
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_members_are_found_until_they_are_removed),
        cmocka_unit_test(test_equal_keys_come_newest_first_after_growth),
        cmocka_unit_test(test_every_byte_and_the_length_reach_the_hash),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
