#include <ctype.h>

#include "lib/db/postgres_statement.h"

static const char *const words[] = {"INTEGER", "BLOB", "TEXT", "WITHOUT", "ROWID"};
/* Text sorts by its bytes, as in SQLite, whatever the database's locale. */
static const char *const spellings[] = {"BIGINT", "BYTEA", "TEXT COLLATE \"C\"", "", ""};

static bool is_in_word(char c) {
    return isalnum((unsigned char)c) || c == '_';
}

static const char *end_of_token(const char *at) {
    if (*at == '\'' || *at == '"') {
        const char *closing = strchr(at + 1, *at);
        return closing ? closing + 1 : at + strlen(at);
    }
    if (*at != '?' && !is_in_word(*at))
        return at + 1;
    do
        at++;
    while (is_in_word(*at));
    return at;
}

void postgres_respell(struct buf *out, const char *sql) {
    int64_t last_parameter = 0;
    for (struct span token, previous = SPAN_NONE; *sql; sql += token.len) {
        token = span_between(sql, end_of_token(sql));
        int word = isupper((unsigned char)*sql) ? span_index(token, words, COUNT(words)) : NONE;
        bool is_cast_to_text = span_is(previous, "AS") && span_is(token, "TEXT");
        if (*sql == '?') {
            int64_t number;
            if (!span_to_count(span_after(token, 1), &number))
                number = last_parameter + 1;
            last_parameter = MAX(last_parameter, number);
            buf_add_char(out, '$');
            buf_add_int(out, number);
        } else {
            buf_add(out, word == NONE || is_cast_to_text ? token : span_of(spellings[word]));
        }
        if (!isspace((unsigned char)*sql))
            previous = token;
    }
}
