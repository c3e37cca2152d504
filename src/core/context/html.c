#include "core/context/html.h"

#include <libxml/HTMLparser.h>
#include <pthread.h>

#include "core/context/layout.h"
#include "lib/base/text.h"

/* libxml2 searches all open elements for each end tag, and all of a tag's attributes for each new
 * one. These bounds keep the time linear. Past DEPTH_MAX a fresh parser takes over, at a place
 * where nothing that matters is open. */
enum { DEPTH_MAX = 256, DEPTH_LIMIT = 2 * DEPTH_MAX, NAMES_LIMIT = 1024 };
/* Fed last to a parser that hands over. It shows as a tag only if the place is between tags. */
#define PROBE "pacer-probe"

struct reading {
    htmlParserCtxtPtr parser;
    struct span rest;
    struct span ending; /* what is left to feed of the probe; absent until it hands over */
    bool may_hand_over; /* the probe has found nothing open */
    bool took_over;
    struct layout layout;
};

static struct reading *reading_of(void *parser) {
    return ((htmlParserCtxtPtr)parser)->_private;
}

static void on_start(void *parser, const xmlChar *tag, const xmlChar **attributes) {
    struct reading *reading = reading_of(parser);
    reading->may_hand_over =
        span_is(span_of((const char *)tag), PROBE) && layout_is_plain(&reading->layout);
    layout_open(&reading->layout, (const char *)tag, (const char **)attributes);
}

static void on_end(void *parser, const xmlChar *tag) {
    struct reading *reading = reading_of(parser);
    if (!reading->ending.at || !reading->may_hand_over) /* else the page has not closed it */
        layout_close(&reading->layout, (const char *)tag);
}

/* HTML reads the references &#128; to &#159; as Windows-1252, and libxml2 as control characters. */
static struct span corrected(struct span text) {
    static const char *const meant[32] = {"€", "",  "‚", "ƒ", "„", "…", "†", "‡", "ˆ", "‰", "Š",
                                          "‹", "Œ", "",  "Ž", "",  "",  "‘", "’", "“", "”", "•",
                                          "–", "—", "˜", "™", "š", "›", "œ", "",  "ž", "Ÿ"};
    uint32_t c = 0;
    bool is_control = text.len == 2 && text_decode(text, &c) && c >= 0x80 && c < 0xA0;
    return is_control ? span_of(meant[c - 0x80]) : text;
}

static void on_text(void *parser, const xmlChar *text, int len) {
    struct reading *reading = reading_of(parser);
    if (reading->took_over && reading->parser->errNo == XML_ERR_TAG_NAME_MISMATCH) {
        reading->parser->errNo = XML_ERR_OK; /* an element that an earlier parser saw has ended */
        layout_add_text(&reading->layout, SPAN(" "));
    }
    layout_add_text(&reading->layout, corrected((struct span){(const char *)text, (size_t)len}));
}

static int feed(void *context, char *into, int room) {
    struct reading *reading = context;
    struct layout *layout = &reading->layout;
    bool is_plain = layout_is_plain(layout);
    layout->gave_up |= xmlDictSize(reading->parser->dict) > NAMES_LIMIT ||
                       (layout->depth > DEPTH_LIMIT && !is_plain);
    if (layout->gave_up)
        return 0;
    struct span *source = reading->ending.at ? &reading->ending : &reading->rest;
    struct span piece = text_clip(*source, (size_t)room);
    const char *tag = memchr(piece.at, '<', piece.len);
    if (!reading->ending.at && tag && is_plain && layout->depth > DEPTH_MAX) {
        piece = span_between(piece.at, tag);
        reading->ending = SPAN("<" PROBE ">");
        if (piece.len == 0)
            return feed(context, into, room);
    }
    for (size_t i = 0; i < piece.len; i++) /* a NUL would end the parse */
        into[i] = (char)(piece.at[i] ? piece.at[i] : ' ');
    *source = span_after(*source, piece.len);
    return (int)piece.len;
}

static void read_some(struct reading *reading) {
    struct layout *layout = &reading->layout;
    htmlParserCtxtPtr parser = htmlNewParserCtxt();
    if (!parser) {
        layout->out->failed = true;
        return;
    }
    size_t before = reading->rest.len;
    *parser->sax = (xmlSAXHandler){.startElement = on_start,
                                   .endElement = on_end,
                                   .characters = on_text,
                                   .ignorableWhitespace = on_text};
    parser->_private = reading;
    reading->parser = parser;
    reading->ending = SPAN_NONE;
    reading->may_hand_over = false;
    layout->depth = 0;
    xmlFreeDoc(htmlCtxtReadIO(parser, feed, NULL, reading, NULL, "UTF-8",
                              HTML_PARSE_NOERROR | HTML_PARSE_NOWARNING | HTML_PARSE_NONET |
                                  HTML_PARSE_IGNORE_ENC));
    layout->out->failed |= parser->errNo == XML_ERR_NO_MEMORY;
    layout->gave_up |=
        reading->rest.len == before || (reading->rest.len && !reading->may_hand_over);
    reading->took_over = true;
    htmlFreeParserCtxt(parser);
}

static void read_page(struct reading *reading, struct span html) {
    struct layout *layout = &reading->layout;
    layout_rewind(layout);
    layout->out->len = layout->start;
    reading->rest = html;
    reading->took_over = false;
    while (reading->rest.len && !layout->gave_up && !layout->out->failed)
        read_some(reading);
}

bool html_add_text(struct buf *out, struct span html) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, xmlInitParser);
    struct reading reading = {.layout = {.out = out,
                                         .start = out->len,
                                         .end = out->len + HTML_GROWTH_MAX * html.len,
                                         .sizes = buf_with_limit(2 * html.len + 8)}};
    struct layout *layout = &reading.layout;
    read_page(&reading, html);
    if (layout->lacked_size && !layout->gave_up)
        read_page(&reading, html);
    bool is_whole = !layout->gave_up;
    out->len = is_whole ? out->len : layout->start;
    out->failed |= layout->sizes.failed;
    layout_rewind(layout);
    buf_free(&layout->sizes);
    return is_whole;
}
