#include "core/tokens/tokenizer.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "core/tokens/built_in.h"
#include "core/tokens/compose.h"
#include "core/tokens/encoding.h"
#include "lib/base/digest.h"
#include "lib/base/text.h"

enum { FILES_MAX = 64 };
#define FILE_BYTES_MAX (64 * MIB)

struct tokenizer {
    _Atomic bool loaded;
    int64_t growth;       /* the most bytes that one of the text can become before merging */
    struct digest digest; /* of its file */
    struct encoding encoding;
};

static const char *const built_in_names[BUILT_IN_COUNT] = {"o200k_base", "cl100k_base"};
static struct tokenizer built_ins[BUILT_IN_COUNT], *files[FILES_MAX];
static pthread_mutex_t built_ins_lock = PTHREAD_MUTEX_INITIALIZER;
static pthread_mutex_t files_lock = PTHREAD_MUTEX_INITIALIZER;

bool tokenizer_is_built_in(const char *name) {
    return span_index(span_of(name), built_in_names, BUILT_IN_COUNT) != NONE;
}

static bool read_any_kind(struct encoding *encoding, struct span file, struct error *error) {
    if (span_starts(span_trim(file), "{"))
        return encoding_read_json(encoding, file, error);
    if (span_contains(span_head(file, 256), "<unk>") && !text_is_utf8(file))
        return FAIL(error, "it is a SentencePiece model; pacer reads only byte-level BPE, from a "
                           "tokenizer.json or a .tiktoken file");
    return encoding_read_tiktoken(encoding, file, error);
}

static struct tokenizer *load_file(struct span file, const struct digest *digest,
                                   struct error *error) {
    struct tokenizer *tokenizer = calloc(1, sizeof *tokenizer);
    if (!tokenizer)
        return FAIL_NULL(error, "out of memory");
    struct encoding *encoding = &tokenizer->encoding;
    if (!read_any_kind(encoding, file, error)) {
        encoding_free(encoding);
        free(tokenizer);
        return NULL;
    }
    tokenizer->growth = encoding->composes ? COMPOSE_GROWTH_MAX : 1;
    for (size_t i = 0; i < encoding->split_count; i++)
        tokenizer->growth *= encoding->splits[i].pattern ? 1 : 2;
    tokenizer->digest = *digest;
    tokenizer->loaded = true;
    return tokenizer;
}

static struct tokenizer *find_or_load(struct span file, const struct digest *digest,
                                      struct error *error) {
    for (size_t i = 0; i < FILES_MAX; i++) {
        if (!files[i])
            return files[i] = load_file(file, digest, error);
        if (digest_equal(&files[i]->digest, digest))
            return files[i];
    }
    return FAIL_NULL(error, "pacer holds %d different tokenizer files until it restarts",
                     FILES_MAX);
}

static struct tokenizer *open_file(const char *path, struct error *error) {
    struct buf file = buf_with_limit(FILE_BYTES_MAX);
    struct digest digest;
    struct error why = {"out of memory"};
    struct tokenizer *tokenizer = NULL;
    if (!buf_add_file(&file, path)) {
        error_format(&why, "%s; name o200k_base, cl100k_base, a .tiktoken file or a tokenizer.json",
                     strerror(errno));
    } else if (digest_bytes(buf_span(&file), &digest)) {
        pthread_mutex_lock(&files_lock);
        tokenizer = find_or_load(buf_span(&file), &digest, &why);
        pthread_mutex_unlock(&files_lock);
    }
    buf_free(&file);
    if (!tokenizer)
        error_format(error, "cannot use %s: %s", path, why.message);
    return tokenizer;
}

struct tokenizer *tokenizer_open(const char *name_or_path, struct error *error) {
    int which = span_index(span_of(name_or_path), built_in_names, BUILT_IN_COUNT);
    if (which == NONE)
        return open_file(name_or_path, error);
    if (built_in_ranks(which).at)
        return &built_ins[which];
    return FAIL_NULL(error, "this pacer was built without %s; give the path of %s.tiktoken",
                     name_or_path, name_or_path);
}

bool tokenizer_is_loaded(const struct tokenizer *tokenizer) {
    return tokenizer->loaded;
}

static bool load_built_in(struct tokenizer *tokenizer) {
    struct span ranks = built_in_ranks((enum built_in)(tokenizer - built_ins));
    pthread_mutex_lock(&built_ins_lock);
    if (!tokenizer->loaded)
        tokenizer->loaded = encoding_read_tiktoken(&tokenizer->encoding, ranks, &(struct error){0});
    if (!tokenizer->loaded)
        encoding_free(&tokenizer->encoding);
    pthread_mutex_unlock(&built_ins_lock);
    return tokenizer->loaded;
}

int64_t tokenizer_count(struct tokenizer *tokenizer, struct span text) {
    if (!text_is_utf8(text) || (!tokenizer->loaded && !load_built_in(tokenizer)))
        return NONE;
    return encoding_count(&tokenizer->encoding, text);
}

int64_t tokenizer_bound(const struct tokenizer *tokenizer, size_t bytes) {
    return (int64_t)bytes * (tokenizer && tokenizer->growth ? tokenizer->growth : 1);
}
