/* reader.h: fills structs from a tree, as the table of keys directs. One thread at a time.
 * What it makes goes in `memory`. It borrows the rest, and owns only its two buffers. */
#pragma once
#include "core/config/keys.h"
#include "core/config/names.h"
#include "core/config/tree.h"

/* The list through which a configuration frees what it compiled. */
struct compiled {
    struct accept *accept;
    struct compiled *next;
};

struct reader {
    const char *file; /* NULL without one */
    const struct node *root;
    struct config *config; /* as far as it has been read */
    struct arena *memory;
    struct names *collections; /* COLLECTION_COUNT of them */
    struct compiled **compiled;
    struct error *error;
    struct buf path; /* the keys that lead to what is being read: "upstreams.openai.url" */
    struct buf text; /* the scalar last read */
};

/* `map` may be blank, which gives the defaults. */
MUST_USE bool read_section(struct reader *reader, const struct section *section,
                           const struct node *map, void *target);
/* Reads one key of `map` (or its default) into its field of `target`. */
MUST_USE bool read_key(struct reader *reader, const struct key *key, const struct node *map,
                       void *target);

/* Reads a list of the key's section. `needs` is the error for a blank item, and `check`, which
 * may be NULL, sees each item after those before it. */
MUST_USE bool read_sections(struct reader *reader, const struct key *key, const struct node *node,
                            void *field, const char *needs,
                            bool (*check)(struct reader *reader, const struct node *map,
                                          void *items, size_t index));

/* Refuses all but a map (or a blank) whose keys the section has. */
MUST_USE bool reader_check_keys(struct reader *reader, const struct section *section,
                                const struct node *map);
/* A single value stands for a list of one. */
struct node node_as_list(const struct node *node);
void key_store_list(const struct key *key, void *field, const void *items, size_t count);

/* Each reads one scalar, with its ${VAR}s filled in. */
key_reader read_number;
MUST_USE bool read_switch(struct reader *reader, const struct node *node, bool *field);
MUST_USE bool read_choice(struct reader *reader, const struct key *key, const struct node *node,
                          int *field);
MUST_USE bool read_text(struct reader *reader, const struct key *key, const struct node *node,
                        const char **field);
MUST_USE bool read_reference(struct reader *reader, const struct key *key, const struct node *node,
                             const void **field);

/* Sets the error, with the place of `node` and the path of keys in front. */
void reader_report(struct reader *reader, const struct node *node, const char *format, ...)
    PRINTF_LIKE(3, 4);
#define REFUSE(reader, node, ...) (reader_report((reader), (node), __VA_ARGS__), false)
/* Refuses all but a map or a blank. */
MUST_USE bool reader_expect_map(struct reader *reader, const struct node *node);
/* Adds a key to the path. Returns the length to cut the path back to. */
size_t reader_enter(struct reader *reader, const char *key);
/* The same for an item of a list. Items count from 1. */
size_t reader_enter_position(struct reader *reader, size_t index);
/* Like REFUSE, for a key inside the `map` that is being read. */
#define REFUSE_KEY(reader, map, key, ...)                                                          \
    (reader_enter((reader), (key)),                                                                \
     REFUSE((reader), tree_get((map), (key)) ? tree_get((map), (key)) : (map), __VA_ARGS__))
#define REFUSE_FULL(reader, node) REFUSE((reader), (node), "the configuration is too large to hold")
