/* Reads a Hugging Face tokenizer.json. Whatever would change a count and is not built is refused.
 * The post-processor, padding and truncation are about a model's input, not about the text. */
#include <jansson.h>
#include <stdlib.h>

#include "core/tokens/encoding.h"
#include "lib/base/text.h"

#define ONLY "; pacer reads only byte-level BPE"

static struct span text_of(const json_t *string) {
    return (struct span){json_string_value(string), json_string_length(string)};
}

static struct span text_at(const json_t *object, const char *key) {
    return text_of(json_object_get(object, key));
}

static bool is_on(const json_t *object, const char *key) {
    return json_is_true(json_object_get(object, key));
}

static bool read_normalizer(struct encoding *encoding, const json_t *step, struct error *error) {
    struct span type = text_at(step, "type");
    if (span_is(type, "NFC"))
        encoding->composes = true;
    else if (json_is_object(step) && !span_is(type, "Sequence"))
        return FAIL(error, "its normalizer \"%.*s\" is not supported; only NFC is", SPAN_ARG(type));
    const json_t *steps = json_object_get(step, "normalizers");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (!read_normalizer(encoding, json_array_get(steps, i), error))
            return false;
    return true;
}

static bool read_split(struct encoding *encoding, const json_t *step, struct error *error) {
    struct span behavior = text_at(step, "behavior");
    struct span pattern = text_at(json_object_get(step, "pattern"), "Regex");
    bool drops_gaps = span_is(behavior, "Removed") && is_on(step, "invert");
    if (!pattern.at)
        return FAIL(error, "its pre-tokenizer \"Split\" is supported only with a Regex");
    if (!drops_gaps && !span_is(behavior, "Isolated"))
        return FAIL(error, "its Split behavior \"%.*s\" is not supported", SPAN_ARG(behavior));
    return encoding_add_split(encoding, pattern, drops_gaps, error);
}

static bool read_byte_level(struct encoding *encoding, const json_t *step, struct error *error) {
    if (is_on(step, "add_prefix_space") && !encoding_add_split(encoding, SPAN_NONE, false, error))
        return false;
    return json_is_false(json_object_get(step, "use_regex")) ||
           encoding_add_split(encoding, span_of(gpt2_pattern), false, error);
}

static bool read_pre_tokenizer(struct encoding *encoding, const json_t *step, bool *is_byte_level,
                               struct error *error) {
    struct span type = text_at(step, "type");
    if (*is_byte_level)
        return FAIL(error, "its pre-tokenizer \"%.*s\" is not supported after ByteLevel",
                    SPAN_ARG(type));
    if ((*is_byte_level = span_is(type, "ByteLevel")))
        return read_byte_level(encoding, step, error);
    if (span_is(type, "Split"))
        return read_split(encoding, step, error);
    if (span_is(type, "Digits"))
        return encoding_add_split(encoding,
                                  span_of(is_on(step, "individual_digits") ? "\\p{N}" : "\\p{N}+"),
                                  false, error);
    if (json_is_object(step) && !span_is(type, "Sequence"))
        return FAIL(error, "its pre-tokenizer \"%.*s\" is not supported" ONLY, SPAN_ARG(type));
    const json_t *steps = json_object_get(step, "pretokenizers");
    for (size_t i = 0; i < json_array_size(steps); i++)
        if (!read_pre_tokenizer(encoding, json_array_get(steps, i), is_byte_level, error))
            return false;
    return true;
}

static bool read_added_token(struct encoding *encoding, const json_t *token, struct error *error) {
    struct span content = text_at(token, "content");
    if (is_on(token, "single_word"))
        return FAIL(error, "an added token has \"single_word\", which is not supported");
    int strips = (is_on(token, "lstrip") ? ADDED_STRIPS_LEFT : 0) |
                 (is_on(token, "rstrip") ? ADDED_STRIPS_RIGHT : 0);
    struct added *added =
        is_on(token, "normalized") ? &encoding->normalized_added : &encoding->raw_added;
    return !content.len || added_put(added, content, strips) ||
           FAIL(error, "an added token is longer than %d bytes", ADDED_LEN_MAX);
}

static bool read_added(struct encoding *encoding, const json_t *tokens, struct error *error) {
    size_t count = json_array_size(tokens);
    if (!lexicon_init(&encoding->raw_added.tokens, count) ||
        !lexicon_init(&encoding->normalized_added.tokens, count))
        return FAIL(error, "there is no room for %zu added tokens", count);
    for (size_t i = 0; i < count; i++)
        if (!read_added_token(encoding, json_array_get(tokens, i), error))
            return false;
    return true;
}

/* A visible Latin-1 character stands for its own byte. The others follow from U+0100. */
static int byte_of(uint32_t c) {
    if ((c >= 33 && c <= 126) || (c >= 161 && c <= 255 && c != 173))
        return (int)c;
    if (c < 256 || c > 323)
        return NONE;
    return c <= 288 ? (int)c - 256 : c < 323 ? (int)c - 289 + 127 : 173;
}

/* False for a spelling that no text can come to, such as that of an added token. */
static bool add_bytes(struct buf *out, struct span spelled) {
    while (spelled.len) {
        uint32_t c;
        size_t len = text_decode(spelled, &c);
        if (!len || byte_of(c) == NONE)
            return false;
        buf_add_char(out, (char)byte_of(c));
        spelled = span_after(spelled, len);
    }
    return !out->failed;
}

static bool read_vocabulary(struct bpe *bpe, json_t *vocabulary, struct buf *bytes,
                            struct error *error) {
    if (!json_object_size(vocabulary) || !lexicon_init(&bpe->tokens, json_object_size(vocabulary)))
        return FAIL(error, "its \"vocab\" is missing, or too large");
    const char *spelled;
    json_t *id;
    json_object_foreach(vocabulary, spelled, id) {
        buf_clear(bytes);
        if (!json_is_integer(id) ||
            (*spelled && add_bytes(bytes, span_of(spelled)) &&
             !lexicon_put(&bpe->tokens, buf_span(bytes), json_integer_value(id))) ||
            bytes->failed)
            return FAIL(error, "its \"vocab\" has a token that is too long, or has no valid id");
    }
    for (int byte = 0; byte < 256; byte++)
        bpe->byte_ids[byte] = lexicon_get(&bpe->tokens, (struct span){&(char){(char)byte}, 1});
    return true;
}

/* Written as "a b", or as ["a", "b"]. */
static bool read_merge(struct bpe *bpe, const json_t *merge, size_t rank, struct buf *bytes) {
    struct span left = text_of(json_array_get(merge, 0)), right = text_of(json_array_get(merge, 1));
    if (json_is_string(merge)) {
        right = text_of(merge);
        left = span_cut(&right, ' ');
    }
    buf_clear(bytes);
    if (!add_bytes(bytes, left))
        return false;
    size_t middle = bytes->len;
    if (!add_bytes(bytes, right))
        return false;
    struct span both = buf_span(bytes);
    uint32_t ids[2] = {lexicon_get(&bpe->tokens, span_head(both, middle)),
                       lexicon_get(&bpe->tokens, span_after(both, middle))};
    bpe->merged_ids[rank] = lexicon_get(&bpe->tokens, both);
    return ids[0] != LEXICON_ABSENT && ids[1] != LEXICON_ABSENT &&
           bpe->merged_ids[rank] != LEXICON_ABSENT &&
           lexicon_put(&bpe->merges, bpe_pair_key(ids), (int64_t)rank);
}

static bool read_merges(struct bpe *bpe, const json_t *merges, struct buf *bytes,
                        struct error *error) {
    size_t count = json_array_size(merges);
    if (!json_is_array(merges) || !lexicon_init(&bpe->merges, count) ||
        !(bpe->merged_ids = calloc(count + 1, sizeof *bpe->merged_ids)))
        return FAIL(error, "its \"merges\" are missing, or too many");
    for (size_t rank = 0; rank < count; rank++)
        if (!read_merge(bpe, json_array_get(merges, rank), rank, bytes))
            return FAIL(error, "merge %zu is not of two tokens in its \"vocab\"", rank + 1);
    return true;
}

/* Older files leave the type out. */
static struct span kind_of(const json_t *model) {
    struct span type = text_at(model, "type");
    if (type.at)
        return type;
    if (json_object_get(model, "merges"))
        return SPAN("BPE");
    if (json_object_get(model, "max_input_chars_per_word"))
        return SPAN("WordPiece");
    return span_of(json_is_array(json_object_get(model, "vocab")) ? "Unigram" : "WordLevel");
}

static bool check_model(const json_t *model, struct error *error) {
    static const char *const affixes[] = {"continuing_subword_prefix", "end_of_word_suffix"};
    if (!json_is_object(model))
        return FAIL(error, "it has no \"model\", so it is not a tokenizer.json");
    struct span kind = kind_of(model);
    if (!span_is(kind, "BPE"))
        return FAIL(error, "it is a %.*s tokenizer" ONLY, SPAN_ARG(kind));
    if (is_on(model, "byte_fallback"))
        return FAIL(error, "it is a SentencePiece BPE, with \"byte_fallback\"" ONLY);
    if (json_number_value(json_object_get(model, "dropout")) != 0)
        return FAIL(error, "it has \"dropout\", so its counts are random");
    for (size_t i = 0; i < COUNT(affixes); i++)
        if (text_at(model, affixes[i]).len)
            return FAIL(error, "it has \"%s\"" ONLY, affixes[i]);
    return true;
}

/* Bytes that valid UTF-8 never holds may be missing. */
static bool check_unknown_token(const struct bpe *bpe, const json_t *model, struct error *error) {
    for (int byte = 0; text_at(model, "unk_token").len && byte < 0xF5; byte++)
        if (bpe->byte_ids[byte] == LEXICON_ABSENT && byte != 0xC0 && byte != 0xC1)
            return FAIL(error, "it uses \"unk_token\" for the byte 0x%02X" ONLY, (unsigned)byte);
    return true;
}

static bool read_model(struct bpe *bpe, const json_t *model, struct error *error) {
    struct buf bytes = buf_with_limit(LEXICON_KEY_MAX);
    bpe->takes_whole = is_on(model, "ignore_merges");
    bool read = read_vocabulary(bpe, json_object_get(model, "vocab"), &bytes, error) &&
                read_merges(bpe, json_object_get(model, "merges"), &bytes, error);
    buf_free(&bytes);
    return read && check_unknown_token(bpe, model, error);
}

static bool read_root(struct encoding *encoding, const json_t *root, struct error *error) {
    const json_t *model = json_object_get(root, "model");
    bool is_byte_level = false;
    return check_model(model, error) &&
           read_normalizer(encoding, json_object_get(root, "normalizer"), error) &&
           read_pre_tokenizer(encoding, json_object_get(root, "pre_tokenizer"), &is_byte_level,
                              error) &&
           (is_byte_level || FAIL(error, "it is a BPE with no ByteLevel pre-tokenizer" ONLY)) &&
           read_added(encoding, json_object_get(root, "added_tokens"), error) &&
           read_model(&encoding->bpe, model, error);
}

bool encoding_read_json(struct encoding *encoding, struct span file, struct error *error) {
    json_error_t problem;
    json_t *root = json_loadb(file.at, file.len, JSON_ALLOW_NUL, &problem);
    if (!root)
        return FAIL(error, "it is not valid JSON, at line %d, column %d", problem.line,
                    problem.column);
    bool read = read_root(encoding, root, error);
    json_decref(root);
    return read;
}
