/* human.h: figures rounded for reading. Pure functions. What is not known (NAN, or a negative
 * time or count) is "-". A result's text lasts to the end of the expression that asked for it. */
#pragma once
#include "lib/base/base.h"

struct human {
    char text[32];
};

struct human human_us(double us); /* "0.04ms", "812ms", "1.40s", "12m05s", "3h20m" */
struct human human_ms(double ms);
struct human human_count(double count);    /* "1,234,567" */
struct human human_rate(double rate);      /* "0.02", "6.67", "153", "12,345" */
struct human human_share(double fraction); /* "99.2%"; "0%" and "100%" only when exactly so */
struct human human_usd(double usd);        /* "$0.000042", "$12.30" */
