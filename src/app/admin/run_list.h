/* run_list.h: lists and searches the stored runs, for GET /pacer/traces?view=feature.
 * During a handler's read. */
#pragma once
#include "app/admin/handler.h"

/* Reads the query, and writes the answer or refuses. */
void run_list_add(struct handler *h);
