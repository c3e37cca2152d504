/* dashboard_page.h: the page that web/build.mjs generates. Constant data. */
#pragma once
#include "lib/base/span.h"

struct dashboard_page {
    struct span gzip;
    size_t size; /* once decoded */
    const char *etag;
    const char *headers; /* whole lines */
};

extern const struct dashboard_page dashboard_page;
