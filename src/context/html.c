#include "context/html.h"

#include <libxml/HTMLparser.h>
#include <pthread.h>

#include "base/text.h"

/* libxml2 searches all open elements for each end tag, and all of a tag's attributes for each new
 * one. Past these bounds a fresh parser takes over, which keeps the time linear. */
enum { DEPTH_MAX = 256, NAMES_MAX = 512 };

/* What separates the next word from the last. The widest wins. */
enum gap { GAP_NONE, GAP_SPACE, GAP_CELL, GAP_LINE };

struct reading {
    htmlParserCtxtPtr parser;
    struct span rest;
    bool hands_over; /* this parser has had its last bytes */
    bool in_code;
    size_t depth;
    size_t hidden_at, verbatim_at; /* the depth of the outermost such element, or 0 */
    struct buf *out;
    size_t start;
    enum gap gap;
};

static const char *const code_tags[] = {"script", "style"};
static const char *const hidden_tags[] = {"script", "style", "template", "noscript", "svg", "nav"};
static const char *const cell_tags[] = {"td", "th"};
static const char *const block_tags[] = {
    "address", "article", "aside",  "blockquote", "br",     "caption", "dd", "details", "div",
    "dl",      "dt",      "figure", "figcaption", "footer", "form",    "h1", "h2",      "h3",
    "h4",      "h5",      "h6",     "header",     "hr",     "li",      "ol", "main",    "option",
    "p",       "pre",     "table",  "section",    "title",  "summary", "tr", "ul"};

#define IS_AMONG(name, tags) (span_index(name, tags, COUNT(tags)) != NONE)

static struct reading *reading_of(void *parser) {
    return ((htmlParserCtxtPtr)parser)->_private;
}

static void widen_gap(struct reading *reading, enum gap gap) {
    if (!reading->hidden_at)
        reading->gap = MAX(reading->gap, gap);
}

static void on_start(void *parser, const xmlChar *tag, const xmlChar **attributes) {
    struct reading *reading = reading_of(parser);
    struct span name = span_of((const char *)tag);
    bool is_hidden = IS_AMONG(name, hidden_tags);
    for (; attributes && *attributes; attributes += 2)
        is_hidden |= span_is(span_of((const char *)*attributes), "hidden");
    reading->depth++;
    reading->in_code = IS_AMONG(name, code_tags);
    if (is_hidden && !reading->hidden_at)
        reading->hidden_at = reading->depth;
    if (span_is(name, "pre") && !reading->verbatim_at)
        reading->verbatim_at = reading->depth;
    widen_gap(reading, IS_AMONG(name, block_tags)  ? GAP_LINE
                       : IS_AMONG(name, cell_tags) ? GAP_CELL
                                                   : GAP_NONE);
}

static void on_end(void *parser, const xmlChar *tag) {
    struct reading *reading = reading_of(parser);
    if (IS_AMONG(span_of((const char *)tag), block_tags))
        widen_gap(reading, GAP_LINE);
    if (reading->hidden_at == reading->depth)
        reading->hidden_at = 0;
    if (reading->verbatim_at == reading->depth)
        reading->verbatim_at = 0;
    reading->depth -= reading->depth > 0;
    reading->in_code = false;
}

static void on_text(void *parser, const xmlChar *text, int len) {
    static const char *const gaps[] = {"", " ", " | ", "\n"};
    struct reading *reading = reading_of(parser);
    for (int i = 0; i < len && !reading->hidden_at; i++) {
        if (text[i] <= ' ' && !reading->verbatim_at) {
            widen_gap(reading, GAP_SPACE);
            continue;
        }
        if (reading->gap && reading->out->len > reading->start)
            buf_add_text(reading->out, gaps[reading->gap]);
        reading->gap = GAP_NONE;
        buf_add_char(reading->out, (char)text[i]);
    }
}

static int feed(void *context, char *into, int room) {
    struct reading *reading = context;
    if (reading->hands_over)
        return 0;
    struct span piece = text_clip(reading->rest, (size_t)room);
    if (!reading->in_code &&
        (reading->depth > DEPTH_MAX || xmlDictSize(reading->parser->dict) > NAMES_MAX)) {
        const char *tag = memchr(piece.at, '<', piece.len);
        piece = tag ? span_between(piece.at, tag) : piece;
        reading->hands_over = true;
    }
    for (size_t i = 0; i < piece.len; i++) /* a NUL would end the parse */
        into[i] = (char)(piece.at[i] ? piece.at[i] : ' ');
    reading->rest = span_after(reading->rest, piece.len);
    return (int)piece.len;
}

static bool read_some(struct reading *reading) {
    htmlParserCtxtPtr parser = htmlNewParserCtxt();
    if (!parser)
        return false;
    size_t before = reading->rest.len;
    *parser->sax = (xmlSAXHandler){.startElement = on_start,
                                   .endElement = on_end,
                                   .characters = on_text,
                                   .ignorableWhitespace = on_text};
    parser->_private = reading;
    reading->parser = parser;
    reading->hands_over = reading->in_code = false;
    reading->depth = reading->hidden_at = reading->verbatim_at = 0;
    xmlFreeDoc(htmlCtxtReadIO(parser, feed, NULL, reading, NULL, "UTF-8",
                              HTML_PARSE_NOERROR | HTML_PARSE_NOWARNING | HTML_PARSE_NONET |
                                  HTML_PARSE_IGNORE_ENC));
    bool had_memory = parser->errNo != XML_ERR_NO_MEMORY;
    htmlFreeParserCtxt(parser);
    return had_memory && reading->rest.len < before;
}

void html_add_text(struct buf *out, struct span html) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, xmlInitParser);
    struct reading reading = {.rest = html, .out = out, .start = out->len};
    while (reading.rest.len && !out->failed)
        out->failed |= !read_some(&reading);
}
