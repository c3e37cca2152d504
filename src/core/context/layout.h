/* layout.h: writes a page's elements and words as plain text, keeping what their place or look
 * says: columns, numbering, deletions, exponents. One thread at a time. Private to context/.
 * Borrows the output. */
#pragma once
#include "lib/base/buf.h"

enum { LAYOUT_OPEN_MAX = 96 };

/* What separates the next word from the last. The widest wins. */
enum gap { GAP_NONE, GAP_SPACE, GAP_LINE };

/* An element that is open, and bears on the text inside it. */
struct element {
    const struct element_kind *kind;
    size_t depth;
    bool is_opened;   /* its opening mark has been written */
    size_t children;  /* so far */
    size_t size_at;   /* of a list or table, in `sizes` */
    int64_t number;   /* of a list's next item, or a table's current row */
    int step;         /* from one item to the next */
    char numbering;   /* 1, a, A, i or I */
    size_t column;    /* where the row's next cell may start */
    size_t width;     /* how many columns have a cell that starts in them */
    int64_t *spanned; /* for each column, the last row that a cell from above covers */
};

struct layout {
    struct buf *out;
    size_t start, end; /* of the page's text in `out`; it may not pass `end` */
    /* A reversed list counts down from its length, and a cell spans at most its table's width.
     * Both show only at the element's end, so a page that needs one is laid out twice. */
    struct buf sizes;
    size_t sizes_taken;
    bool lacked_size;
    bool gave_up;
    size_t depth;
    size_t hidden_at;               /* the depth of the outermost such element, or 0 */
    size_t cells, lists, verbatims; /* how many are open */
    enum gap gap;
    bool is_fresh; /* nothing stands yet in this cell, item or page */
    struct element open[LAYOUT_OPEN_MAX];
    size_t open_count;
};

/* `attributes` are names and values in turn, ended by NULL; a value may be NULL too. */
void layout_open(struct layout *layout, const char *tag, const char **attributes);
void layout_close(struct layout *layout, const char *tag);
void layout_add_text(struct layout *layout, struct span text);
/* No element is open that bears on the text to come. */
bool layout_is_plain(const struct layout *layout);
/* Makes it ready for the page's start, keeping only `sizes`. Call it before freeing those too. */
void layout_rewind(struct layout *layout);
