#include "services/cache/hasher.h"

#include <openssl/evp.h>
#include <openssl/rand.h>
#include <pthread.h>
#include <stdlib.h>
#include <strings.h>

enum { STAGE_BYTES = 4096, SORTED_KEYS_MAX = 4096, FEW_KEYS = 16 };

struct hasher {
    const struct digest *shared_secret; /* or NULL */
    EVP_MD_CTX *context;
    bool failed, keeps_order;
    size_t staged, keys_used;
    char stage[STAGE_BYTES];                   /* small pieces go to OpenSSL together */
    const struct jnode *keys[SORTED_KEYS_MAX]; /* of the objects that are open */
};

/* Callers never see a digest, so a secret prefix is as good as an HMAC, at half the cost. */
static unsigned char secret[32];
static bool has_secret;

static void make_secret(void) {
    has_secret = RAND_bytes(secret, sizeof secret) == 1;
}

struct hasher *hasher_new(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_secret);
    struct hasher *h = has_secret ? calloc(1, sizeof *h) : NULL;
    if (h && (h->context = EVP_MD_CTX_new()) && EVP_DigestInit_ex(h->context, EVP_sha256(), NULL))
        return h;
    hasher_free(h);
    return NULL;
}

void hasher_free(struct hasher *h) {
    if (h)
        EVP_MD_CTX_free(h->context);
    free(h);
}

void hasher_use_secret(struct hasher *h, const struct digest *shared) {
    h->shared_secret = shared;
}

static void update(struct hasher *h, const void *bytes, size_t len) {
    h->failed = h->failed || !EVP_DigestUpdate(h->context, bytes, len);
}

static inline void put(struct hasher *h, const void *bytes, size_t len) {
    if (len > STAGE_BYTES - h->staged) {
        update(h, h->stage, h->staged);
        h->staged = 0;
    }
    if (len > STAGE_BYTES) {
        update(h, bytes, len);
    } else if (len) {
        memcpy(h->stage + h->staged, bytes, len);
        h->staged += len;
    }
}

void hasher_start(struct hasher *h, const char *purpose) {
    h->failed = !EVP_DigestInit_ex2(h->context, NULL, NULL);
    h->staged = 0;
    put(h, h->shared_secret ? h->shared_secret->bytes : secret, sizeof secret);
    hasher_add(h, span_of(purpose));
}

void hasher_add_number(struct hasher *h, uint64_t number) {
    for (; number >= 0x80; number >>= 7)
        put(h, &(unsigned char){(unsigned char)(number | 0x80)}, 1);
    put(h, &(unsigned char){(unsigned char)number}, 1);
}

void hasher_add(struct hasher *h, struct span field) {
    hasher_add_number(h, field.at ? field.len + 1 : 0);
    if (field.at)
        put(h, field.at, field.len);
}

void hasher_add_digest(struct hasher *h, const struct digest *digest) {
    put(h, digest->bytes, sizeof digest->bytes);
}

bool hasher_finish(struct hasher *h, struct digest *out) {
    update(h, h->stage, h->staged);
    return !h->failed && EVP_DigestFinal_ex(h->context, out->bytes, NULL);
}

/* Keys that differ only in case keep their order: Go's parser takes them for the same. */
static int compare_keys(const void *left, const void *right) {
    const struct jnode *a = *(const struct jnode *const *)left;
    const struct jnode *b = *(const struct jnode *const *)right;
    if (a->len != b->len)
        return a->len < b->len ? -1 : 1;
    int order = strncasecmp(a->at, b->at, a->len);
    return order ? order : a < b ? -1 : 1;
}

static void sort_keys(const struct jnode **keys, size_t count) {
    if (count > FEW_KEYS) {
        qsort(keys, count, sizeof(void *), compare_keys);
        return;
    }
    for (size_t i = 1; i < count; i++) {
        const struct jnode *key = keys[i];
        size_t at = i;
        for (; at && compare_keys(&keys[at - 1], &key) > 0; at--)
            keys[at] = keys[at - 1];
        keys[at] = key;
    }
}

/* False if the object must keep its order: it is huge, or an escape may hide a repeated key. */
static bool gather_keys(struct hasher *h, const struct jnode *object) {
    JNODE_EACH_KEY(key, object) {
        if (key->escaped || h->keys_used == SORTED_KEYS_MAX)
            return false;
        h->keys[h->keys_used++] = key;
    }
    return true;
}

/* A model's output follows the order of a schema, and it reads a tool's arguments as text. */
static bool is_read_in_order(const struct jnode *key) {
    static const char *const objects[] = {
        "properties",         "schema", "parameters", "input_schema",         "guided_json",
        "structured_outputs", "input",  "arguments",  "chat_template_kwargs", "$defs"};
    if (jnode_value(key)->type == J_ARRAY)
        return jnode_is(key, "documents") || jnode_is(key, "input_examples");
    return jnode_value(key)->type == J_OBJECT && jnode_index(key, objects, COUNT(objects)) != NONE;
}

static void put_value(struct hasher *h, const struct jnode *value, const struct omissions *omitted);

static void put_member(struct hasher *h, const struct jnode *key, const struct omissions *omitted) {
    if (jnode_index(key, omitted->members, omitted->member_count) != NONE)
        return;
    put(h, key->at, key->len);
    bool kept_order = h->keeps_order;
    h->keeps_order |= is_read_in_order(key);
    put_value(h, jnode_value(key), &(struct omissions){.value = omitted->value});
    h->keeps_order = kept_order;
    put(h, ",", 1);
}

static void put_object(struct hasher *h, const struct jnode *object,
                       const struct omissions *omitted) {
    size_t first = h->keys_used;
    put(h, "{", 1);
    if (!h->keeps_order && gather_keys(h, object)) {
        sort_keys(h->keys + first, h->keys_used - first);
        for (size_t i = first; i < h->keys_used; i++)
            put_member(h, h->keys[i], omitted);
    } else {
        JNODE_EACH_KEY(key, object)
            put_member(h, key, omitted);
    }
    put(h, "}", 1);
    h->keys_used = first;
}

static void put_without_space(struct hasher *h, const char *from, const char *to) {
    for (; from < to; from++)
        if (*from > ' ')
            put(h, from, 1);
}

/* Numbers may have no nodes, so they are taken from the text between the other elements. */
static void put_array(struct hasher *h, const struct jnode *array,
                      const struct omissions *omitted) {
    const char *at = array->at;
    for (const struct jnode *one = array + 1; one < array + array->size; one += one->size) {
        put_without_space(h, at, one->at);
        put_value(h, one, &(struct omissions){.value = omitted->value});
        at = one->at + one->len;
    }
    put_without_space(h, at, array->at + array->len);
}

static void put_value(struct hasher *h, const struct jnode *value,
                      const struct omissions *omitted) {
    if (value == omitted->value)
        put(h, "?", 1);
    else if (value->type == J_OBJECT)
        put_object(h, value, omitted);
    else if (value->type == J_ARRAY)
        put_array(h, value, omitted);
    else
        put(h, value->at, value->len);
}

void hasher_add_json(struct hasher *h, const struct jnode *json, const struct omissions *omitted) {
    put_value(h, json, omitted);
    put(h, "", 1); /* no JSON holds a NUL */
}
