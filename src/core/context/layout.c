#include "core/context/layout.h"

#include <ctype.h>
#include <stdlib.h>

enum { COLUMNS_MAX = 1024, ROW_SPAN_MAX = 65534, NUMBER_MAX = 1000000000 };

enum role { ROLE_MARK, ROLE_VERBATIM, ROLE_LIST, ROLE_TABLE, ROLE_ROW, ROLE_CELL };

struct element_kind {
    const char *tag;
    enum role role;
    const char *before, *between, *after; /* its text, and its children */
};

#define DELETED ROLE_MARK, "[deleted: ", NULL, "]"
static const struct element_kind kinds[] = {
    {"del", DELETED},
    {"s", DELETED},
    {"strike", DELETED},
    {"ins", ROLE_MARK, "[inserted: ", NULL, "]"},
    {"blockquote", ROLE_MARK, "[quote: ", NULL, "]"},
    {"q", ROLE_MARK, "\"", NULL, "\""},
    {"sup", ROLE_MARK, "^(", NULL, ")"},
    {"sub", ROLE_MARK, "_(", NULL, ")"},
    {"rt", ROLE_MARK, "(", NULL, ")"},
    {"select", ROLE_MARK, "[choices: ", NULL, "]"},
    {"mfrac", ROLE_MARK, "(", ")/(", ")"},
    {"msup", ROLE_MARK, "(", ")^(", ")"},
    {"msub", ROLE_MARK, "(", ")_(", ")"},
    {"msqrt", ROLE_MARK, "sqrt(", NULL, ")"},
    {"mroot", ROLE_MARK, "root(", ", ", ")"},
    {"msubsup", ROLE_MARK, "subsup(", ", ", ")"},
    {"munder", ROLE_MARK, "under(", ", ", ")"},
    {"mover", ROLE_MARK, "over(", ", ", ")"},
    {"munderover", ROLE_MARK, "underover(", ", ", ")"},
    {"mtable", ROLE_MARK, "[", "; ", "]"},
    {"mtr", ROLE_MARK, "", ", ", ""},
    {"pre", .role = ROLE_VERBATIM},
    {"textarea", .role = ROLE_VERBATIM},
    {"ol", .role = ROLE_LIST},
    {"ul", .role = ROLE_LIST},
    {"table", .role = ROLE_TABLE},
    {"tr", .role = ROLE_ROW},
    {"td", .role = ROLE_CELL},
    {"th", .role = ROLE_CELL},
};
static const struct element_kind struck = {"", DELETED},
                                 selected = {"", ROLE_MARK, "", NULL, " (selected)"},
                                 inner_table = {"", ROLE_MARK, "[table: ", NULL, "]"};

static const char *const hidden_tags[] = {"script", "style", "template",   "noscript",      "svg",
                                          "nav",    "rp",    "annotation", "annotation-xml"};
static const char *const row_group_tags[] = {"thead", "tbody", "tfoot"};
static const char *const spaced_tags[] = {"button", "label", "select", "textarea"};
static const char *const block_tags[] = {
    "address",  "article",    "aside",  "blockquote", "br",     "caption", "center",
    "dd",       "details",    "dialog", "div",        "dl",     "dt",      "figure",
    "fieldset", "figcaption", "footer", "form",       "h1",     "h2",      "h3",
    "h4",       "h5",         "h6",     "header",     "hgroup", "hr",      "legend",
    "li",       "main",       "menu",   "ol",         "option", "p",       "pre",
    "section",  "summary",    "table",  "title",      "tr",     "ul"};

#define IS_AMONG(tag, tags) (span_index(span_of(tag), tags, COUNT(tags)) != NONE)

static bool is(const char *tag, const char *name) {
    return strcmp(tag, name) == 0;
}

static struct span attribute(const char **attributes, const char *name) {
    for (; attributes && *attributes; attributes += 2)
        if (is(attributes[0], name))
            return attributes[1] ? span_trim(span_of(attributes[1])) : SPAN("");
    return SPAN_NONE;
}

static int64_t number_in(const char **attributes, const char *name, int64_t otherwise) {
    const char *text = attribute(attributes, name).at;
    char *end = NULL;
    int64_t number = text ? strtoll(text, &end, 10) : 0;
    return text && end != text ? MAX(MIN(number, NUMBER_MAX), -NUMBER_MAX) : otherwise;
}

/* Whether the element's own style gives a property whose name starts so that word. */
static bool has_style(const char **attributes, const char *property, const char *word) {
    for (struct span rest = attribute(attributes, "style"); rest.len;) {
        struct span value = span_cut(&rest, ';'), name = span_trim(span_cut(&value, ':'));
        while (span_starts_nocase(name, property) && value.len) {
            struct span each = span_cut(&value, ' ');
            if (span_starts_nocase(each, word))
                return true;
        }
    }
    return false;
}

static void put(struct layout *l, struct span text) {
    l->gave_up |= l->out->len + text.len > l->end;
    if (!l->gave_up)
        buf_add(l->out, text);
}

static void widen_gap(struct layout *l, enum gap gap) {
    l->gap = MAX(l->gap, gap);
}

/* A row stays on one line, so that its cells keep their columns. */
static void put_gap(struct layout *l) {
    if (l->gap && !l->is_fresh) {
        put(l, l->gap == GAP_SPACE ? SPAN(" ") : l->cells ? SPAN("; ") : SPAN("\n"));
        for (size_t i = 1; l->gap == GAP_LINE && !l->cells && i < l->lists; i++)
            put(l, SPAN("  "));
    }
    l->gap = GAP_NONE;
}

/* Marks wait for the first word inside them, so that an empty element leaves none. */
static void put_word(struct layout *l, struct span word) {
    put_gap(l);
    size_t first = l->open_count;
    while (first && !l->open[first - 1].is_opened)
        first--;
    for (struct element *e = l->open + first; e < l->open + l->open_count; e++) {
        put(l, span_of(e->kind->before));
        e->is_opened = true;
    }
    put(l, word);
    l->is_fresh = false;
}

void layout_add_text(struct layout *l, struct span text) {
    for (size_t i = 0; i < text.len && !l->hidden_at; i++) {
        struct span one = {text.at + i, 1};
        if ((unsigned char)*one.at <= ' ' && !l->verbatims)
            widen_gap(l, GAP_SPACE);
        else
            put_word(l, *one.at == '|' && l->cells ? SPAN("\\|") : one);
    }
}

static struct element *push(struct layout *l, const struct element_kind *kind) {
    l->gave_up |= l->open_count == LAYOUT_OPEN_MAX;
    if (l->gave_up)
        return NULL;
    l->open[l->open_count] = (struct element){.kind = kind, .depth = l->depth};
    return &l->open[l->open_count++];
}

static struct element *innermost(struct layout *l, enum role role) {
    for (size_t i = l->open_count; i-- > 0;)
        if (l->open[i].kind->role == role)
            return &l->open[i];
    return NULL;
}

static void reserve_size(struct layout *l, struct element *e) {
    e->size_at = l->sizes_taken++ * sizeof(int64_t);
    if (e->size_at == l->sizes.len)
        buf_add(&l->sizes, (struct span){(const char *)&(int64_t){NONE}, sizeof(int64_t)});
    l->gave_up |= l->sizes.failed;
}

/* NONE the first time round. */
static int64_t recall_size(struct layout *l, const struct element *e) {
    int64_t size = NONE;
    if (!l->sizes.failed)
        memcpy(&size, l->sizes.data + e->size_at, sizeof size);
    l->lacked_size |= size == NONE;
    return size;
}

static void note_size(struct layout *l, const struct element *e, size_t size) {
    if (!l->sizes.failed)
        memcpy(l->sizes.data + e->size_at, &(int64_t){(int64_t)size}, sizeof(int64_t));
}

static void open_list(struct layout *l, struct element *list, const char **attributes) {
    bool is_reversed = attribute(attributes, "reversed").at;
    struct span type = attribute(attributes, "type");
    reserve_size(l, list);
    list->numbering = (char)(type.len == 1 && strchr("aAiI", *type.at) ? *type.at : '1');
    list->step = !is(list->kind->tag, "ol") ? 0 : is_reversed ? -1 : 1;
    list->number = number_in(attributes, "start", is_reversed ? recall_size(l, list) : 1);
    l->lists++;
}

static void add_numeral(struct buf *out, int64_t number, char numbering) {
    static const struct {
        int value;
        const char *letters;
    } roman[] = {{1000, "m"}, {900, "cm"}, {500, "d"}, {400, "cd"}, {100, "c"},
                 {90, "xc"},  {50, "l"},   {40, "xl"}, {10, "x"},   {9, "ix"},
                 {5, "v"},    {4, "iv"},   {1, "i"}};
    if (tolower(numbering) == 'a' && number > 0) {
        if (number > 26)
            add_numeral(out, (number - 1) / 26, numbering);
        buf_add_char(out, (char)(numbering + (number - 1) % 26));
    } else if (tolower(numbering) == 'i' && number > 0 && number < 4000) {
        for (size_t i = 0; i < COUNT(roman); i++)
            for (; number >= roman[i].value; number -= roman[i].value)
                for (const char *c = roman[i].letters; *c; c++)
                    buf_add_char(out, (char)(numbering == 'I' ? toupper(*c) : *c));
    } else {
        buf_add_int(out, number);
    }
}

static void open_item(struct layout *l, const char **attributes) {
    struct element *list = innermost(l, ROLE_LIST);
    if (!list || !list->step)
        return;
    list->children++;
    list->number = number_in(attributes, "value", list->number);
    put_word(l, SPAN(""));
    add_numeral(l->out, list->number, list->numbering);
    put(l, SPAN(". "));
    list->number += list->step;
    l->is_fresh = true;
}

static void start_column(struct layout *l, struct element *table, const char *text) {
    if (table->column++) {
        put(l, SPAN(" | "));
    } else {
        widen_gap(l, GAP_LINE);
        put_word(l, SPAN(""));
    }
    put(l, span_of(text));
    l->gap = GAP_NONE;
}

static bool is_spanned(const struct element *table, size_t column) {
    return table->spanned && column < COLUMNS_MAX && table->spanned[column] >= table->number;
}

/* A value that spans cells is written once, so that it is not added up twice. */
static void open_cell(struct layout *l, struct element *cell, const char **attributes) {
    struct element *table = innermost(l, ROLE_TABLE);
    if (!table) {
        put_word(l, l->is_fresh ? SPAN("") : SPAN(" | "));
    } else {
        while (is_spanned(table, table->column))
            start_column(l, table, "(as above)");
        size_t column = table->column;
        start_column(l, table, "");
        table->width = MAX(table->width, table->column);
        int64_t columns = MAX(number_in(attributes, "colspan", 1), 1);
        int64_t rows = number_in(attributes, "rowspan", 1);
        cell->width = (size_t)MIN(columns, COLUMNS_MAX);
        if (rows > 1 || rows == 0) { /* 0 is to the end of its group */
            if (!table->spanned && !(table->spanned = calloc(COLUMNS_MAX, sizeof(int64_t))))
                l->out->failed = true;
            l->gave_up |= column >= COLUMNS_MAX || !table->spanned;
            for (size_t i = column; !l->gave_up && i < MIN(column + cell->width, COLUMNS_MAX); i++)
                table->spanned[i] =
                    table->number + (rows ? MIN(rows - 1, ROW_SPAN_MAX) : ROW_SPAN_MAX);
        }
    }
    l->cells++;
    l->is_fresh = true;
}

static void close_cell(struct layout *l, const struct element *cell) {
    struct element *table = innermost(l, ROLE_TABLE);
    for (size_t i = 1; table && i < cell->width; i++) {
        if ((int64_t)table->column < recall_size(l, table))
            start_column(l, table, "(as left)");
        else
            table->column++;
    }
    l->cells--;
    l->is_fresh = false;
    l->gap = GAP_NONE;
}

/* Also where a row's cells stand without a row around them. */
static void end_row(struct layout *l, struct element *table) {
    size_t end = table->spanned && table->column ? (size_t)MAX(recall_size(l, table), 0) : 0;
    while (end > table->column && !is_spanned(table, end - 1))
        end--;
    while (table->column < end)
        start_column(l, table, is_spanned(table, table->column) ? "(as above)" : "");
    table->column = 0;
}

/* A cell's span ends with its group of rows. */
static void pass_row_edge(struct layout *l, const char *tag, bool opens) {
    struct element *table = innermost(l, ROLE_TABLE);
    if (!table)
        return;
    end_row(l, table);
    table->number += is(tag, "tr") ? opens : ROW_SPAN_MAX + 1;
}

static void put_labelled(struct layout *l, const char *label, struct span text) {
    if (!text.len)
        return;
    put_word(l, span_of(label));
    layout_add_text(l, text);
    put(l, SPAN("]"));
}

static void open_input(struct layout *l, const char **attributes) {
    struct span type = attribute(attributes, "type");
    if (span_is_nocase(type, "checkbox") || span_is_nocase(type, "radio"))
        put_word(l, attribute(attributes, "checked").at ? SPAN("[x]") : SPAN("[ ]"));
    else if (!span_is_nocase(type, "hidden") && !span_is_nocase(type, "password"))
        put_labelled(l, "[", attribute(attributes, "value"));
}

static void open_element(struct layout *l, const struct element_kind *kind,
                         const char **attributes) {
    struct element *e = push(l, kind);
    if (!e)
        return;
    if (kind->role == ROLE_LIST)
        open_list(l, e, attributes);
    else if (kind->role == ROLE_CELL)
        open_cell(l, e, attributes);
    else if (kind->role == ROLE_TABLE)
        reserve_size(l, e);
    e->number += kind->role == ROLE_TABLE;
    l->verbatims += kind->role == ROLE_VERBATIM;
}

static void part_children(struct layout *l) {
    struct element *parent = l->open_count ? &l->open[l->open_count - 1] : NULL;
    if (!parent || !parent->kind->between || parent->depth + 1 != l->depth || !parent->children++)
        return;
    l->gap = GAP_NONE;
    put_word(l, span_of(parent->kind->between));
    l->is_fresh = true;
}

static enum gap gap_around(const char *tag) {
    return IS_AMONG(tag, block_tags) ? GAP_LINE : IS_AMONG(tag, spaced_tags) ? GAP_SPACE : GAP_NONE;
}

void layout_open(struct layout *l, const char *tag, const char **attributes) {
    l->depth++;
    if (!l->hidden_at && (IS_AMONG(tag, hidden_tags) || attribute(attributes, "hidden").at ||
                          has_style(attributes, "display", "none")))
        l->hidden_at = l->depth;
    if (l->hidden_at || l->gave_up)
        return;
    part_children(l);
    if (is(tag, "tr") || IS_AMONG(tag, row_group_tags))
        pass_row_edge(l, tag, true);
    widen_gap(l, gap_around(tag));
    if (is(tag, "table") && l->cells)
        push(l, &inner_table);
    for (const struct element_kind *kind = kinds; kind < kinds + COUNT(kinds); kind++)
        if (is(tag, kind->tag))
            open_element(l, kind, attributes);
    if (is(tag, "li"))
        open_item(l, attributes);
    if (has_style(attributes, "text-decoration", "line-through"))
        push(l, &struck);
    if (is(tag, "option") && attribute(attributes, "selected").at)
        push(l, &selected);
    if (has_style(attributes, "visibility", "hidden")) /* it keeps its place */
        l->hidden_at = l->depth;
    else if (is(tag, "img"))
        put_labelled(l, "[image: ", attribute(attributes, "alt"));
    else if (is(tag, "input"))
        open_input(l, attributes);
}

static void close_element(struct layout *l, struct element *e) {
    if (e->is_opened)
        put(l, span_of(e->kind->after));
    if (e->kind->role == ROLE_CELL) {
        close_cell(l, e);
    } else if (e->kind->role == ROLE_TABLE) {
        end_row(l, e);
        note_size(l, e, e->width);
        free(e->spanned);
    } else if (e->kind->role == ROLE_LIST) {
        note_size(l, e, e->children);
        l->lists--;
    }
    l->verbatims -= e->kind->role == ROLE_VERBATIM;
}

void layout_close(struct layout *l, const char *tag) {
    for (; l->open_count && l->open[l->open_count - 1].depth == l->depth; l->open_count--)
        close_element(l, &l->open[l->open_count - 1]);
    if (!l->hidden_at) {
        if (is(tag, "tr") || IS_AMONG(tag, row_group_tags))
            pass_row_edge(l, tag, false);
        l->is_fresh &= !is(tag, "li") || !innermost(l, ROLE_LIST) || !innermost(l, ROLE_LIST)->step;
        widen_gap(l, gap_around(tag));
    }
    if (l->hidden_at == l->depth)
        l->hidden_at = 0;
    l->depth -= l->depth > 0;
}

bool layout_is_plain(const struct layout *l) {
    return !l->hidden_at && !l->open_count;
}

void layout_rewind(struct layout *l) {
    for (size_t i = 0; i < l->open_count; i++)
        free(l->open[i].spanned);
    *l = (struct layout){
        .out = l->out, .start = l->start, .end = l->end, .sizes = l->sizes, .is_fresh = true};
}
