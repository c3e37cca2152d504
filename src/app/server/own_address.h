/* own_address.h: keeps a gateway that has no file from being its own upstream. That happens where
 * it shares OPENAI_BASE_URL with the app that calls it. */
#pragma once
#include "core/config/config.h"
#include "lib/net/http/http_parser.h"

/* Refuses an upstream at the address that the gateway listens on. It may look up a name. */
MUST_USE bool own_address_check(const struct config *config, struct error *error);
/* Refuses a request that has come through this gateway before. Any thread. */
MUST_USE bool own_address_check_via(const struct http_head *head, struct error *error);
