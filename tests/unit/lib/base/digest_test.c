#include <openssl/hmac.h>

#include "lib/base/digest.h"
#include "unit.h"

static void a_keyed_digest_is_the_hmac_of_the_plain_one(void **state) {
    (void)state;
    const struct span fields[] = {SPAN("tenant"), SPAN_NONE, SPAN("salt")};
    struct digest key, plain, keyed, expected;
    assert_true(digest_bytes(SPAN("key"), &key));
    assert_true(digest_fields(fields, COUNT(fields), &plain));
    assert_true(digest_keyed(&key, fields, COUNT(fields), &keyed));
    assert_non_null(HMAC(EVP_sha256(), key.bytes, sizeof key.bytes, plain.bytes, sizeof plain.bytes,
                         expected.bytes, NULL));
    assert_memory_equal(&keyed, &expected, sizeof keyed);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_keyed_digest_is_the_hmac_of_the_plain_one)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
