/* tls.h: TLS settings for both sides. Making one reads files, so do it off the event loops.
 * Once made it is immutable, and any thread may use it. Open connections outlive it safely. */
#pragma once
#include "lib/base/error.h"

struct ssl_st;
struct tls;

/* Verifies chain and host name against `ca_file`, or against the system's store when it is NULL. */
struct tls *tls_for_client(const char *ca_file, struct error *error);
struct tls *tls_for_server(const char *cert_file, const char *key_file, struct error *error);
void tls_free(struct tls *tls); /* accepts NULL */

/* Equal for two client settings that trust the same authorities. */
uint64_t tls_trust_id(const struct tls *tls);
/* A session on `fd`: a client's, which expects `host`, or a server's when that is NULL. */
struct ssl_st *tls_session_new(const struct tls *tls, int fd, const char *host);
/* Why the last operation on the session failed. Constant text. */
const char *tls_failure(const struct ssl_st *session);
