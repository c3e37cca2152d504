/* Reads a .tiktoken file: on each line a token in base64, a space and its rank. */
#include <openssl/evp.h>

#include "core/tokens/encoding.h"

#define CONTRACTION "'(?i:[sdmt]|ll|ve|re)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define BLANKS "\\s*[\\r\\n]|\\s+(?!\\S)|\\s+"

static const char cl100k_pattern[] =
    CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|\\s++\\z|" BLANKS;
static const char o200k_pattern[] = LEAD UPPER "*" LOWER "+(?:" CONTRACTION ")?|" /**/
    LEAD UPPER "+" LOWER "*(?:" CONTRACTION ")?|\\p{N}{1,3}|" SYMBOLS "[\\r\\n/]*|" BLANKS;

/* The file does not say how text is split, but vocabularies of a size tend to be of a family. */
static const char *pattern_for(size_t tokens) {
    return tokens < 60000 ? gpt2_pattern : tokens < 190000 ? cl100k_pattern : o200k_pattern;
}

static bool read_line(struct lexicon *tokens, struct span line) {
    unsigned char token[LEXICON_KEY_MAX + 3];
    struct span encoded = span_cut(&line, ' ');
    int64_t rank;
    if (encoded.len % 4 || encoded.len / 4 * 3 > sizeof token || !span_to_count(line, &rank))
        return false;
    int len = EVP_DecodeBlock(token, (const unsigned char *)encoded.at, (int)encoded.len);
    len -= span_ends(encoded, "=") + span_ends(encoded, "==");
    return len > 0 && lexicon_put(tokens, (struct span){(const char *)token, (size_t)len}, rank);
}

bool encoding_read_tiktoken(struct encoding *encoding, struct span file, struct error *error) {
    struct bpe *bpe = &encoding->bpe;
    size_t lines = 0;
    for (struct span rest = file; rest.len; lines++)
        span_cut(&rest, '\n');
    if (!lexicon_init(&bpe->tokens, lines))
        return FAIL(error, "there is no room for %zu tokens", lines);
    for (size_t number = 1; file.len; number++) {
        struct span line = span_trim(span_cut(&file, '\n'));
        if (line.len && !read_line(&bpe->tokens, line))
            return FAIL(error, "line %zu is not a token in base64, a space and a rank", number);
    }
    for (int byte = 0; byte < 256; byte++)
        if (lexicon_get(&bpe->tokens, (struct span){&(char){(char)byte}, 1}) == LEXICON_ABSENT)
            return FAIL(error, "it has no token for the byte 0x%02X", (unsigned)byte);
    bpe->takes_whole = true;
    return encoding_add_split(encoding, span_of(pattern_for(lines)), true, error);
}
