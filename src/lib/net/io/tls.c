#include "lib/net/io/tls.h"

#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdlib.h>

#include "lib/base/buf.h"

struct tls {
    SSL_CTX *context;
    uint64_t trust_id;
};

static const char *library_reason(void) {
    unsigned long code = ERR_get_error();
    ERR_clear_error();
    if (ERR_SYSTEM_ERROR(code))
        return strerror(ERR_GET_REASON(code));
    const char *reason = code ? ERR_reason_error_string(code) : NULL;
    return reason ? reason : "the connection ended";
}

static struct tls *tls_new(const SSL_METHOD *method, struct error *error) {
    struct tls *tls = calloc(1, sizeof *tls);
    if (!tls || !(tls->context = SSL_CTX_new(method))) {
        free(tls);
        return FAIL_NULL(error, "cannot set up TLS: out of memory");
    }
    SSL_CTX_set_min_proto_version(tls->context, TLS1_2_VERSION);
    /* HTTP's own framing shows a cut, and many servers never send close_notify. */
    SSL_CTX_set_options(tls->context, SSL_OP_IGNORE_UNEXPECTED_EOF | SSL_OP_NO_RENEGOTIATION);
    SSL_CTX_set_mode(tls->context, SSL_MODE_RELEASE_BUFFERS | SSL_MODE_ENABLE_PARTIAL_WRITE |
                                       SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER);
    SSL_CTX_set_read_ahead(tls->context, 1); /* one read for a record, not two */
    return tls;
}

static X509_STORE *system_store;

/* Loading it takes tens of milliseconds and a megabyte, so all upstreams share one. */
static void load_system_store(void) {
    system_store = X509_STORE_new();
    if (system_store)
        X509_STORE_set_default_paths(system_store);
}

static bool trust_system(struct tls *tls, struct error *error) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_system_store);
    if (!system_store)
        return FAIL(error, "cannot load the system's certificates");
    SSL_CTX_set1_cert_store(tls->context, system_store);
    return true;
}

static bool trust_file(struct tls *tls, const char *path, struct error *error) {
    struct buf content = buf_with_limit(16 * MIB);
    const char *problem = buf_add_file(&content, path) ? NULL : strerror(errno);
    tls->trust_id = span_hash(buf_span(&content));
    buf_free(&content);
    if (!problem && SSL_CTX_load_verify_file(tls->context, path) != 1)
        problem = library_reason();
    return !problem || FAIL(error, "cannot load certificates from %s: %s", path, problem);
}

struct tls *tls_for_client(const char *ca_file, struct error *error) {
    struct tls *tls = tls_new(TLS_client_method(), error);
    if (!tls)
        return NULL;
    SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER, NULL);
    if (ca_file ? trust_file(tls, ca_file, error) : trust_system(tls, error))
        return tls;
    tls_free(tls);
    return NULL;
}

struct tls *tls_for_server(const char *cert_file, const char *key_file, struct error *error) {
    struct tls *tls = tls_new(TLS_server_method(), error);
    if (!tls)
        return NULL;
    /* An empty pass phrase, or OpenSSL would ask at the terminal for an encrypted key. */
    SSL_CTX_set_default_passwd_cb_userdata(tls->context, "");
    if (SSL_CTX_use_certificate_chain_file(tls->context, cert_file) != 1)
        error_format(error, "cannot load the certificate %s: %s", cert_file, library_reason());
    else if (SSL_CTX_use_PrivateKey_file(tls->context, key_file, SSL_FILETYPE_PEM) != 1 ||
             SSL_CTX_check_private_key(tls->context) != 1)
        error_format(error, "cannot use the key %s: %s", key_file, library_reason());
    else
        return tls;
    tls_free(tls);
    return NULL;
}

void tls_free(struct tls *tls) {
    if (tls)
        SSL_CTX_free(tls->context);
    free(tls);
}

uint64_t tls_trust_id(const struct tls *tls) {
    return tls->trust_id;
}

static bool expect_host(SSL *session, const char *host) {
    if (X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(session), host) == 1)
        return true; /* an address is never sent as a server name */
    SSL_set_hostflags(session, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    return SSL_set1_host(session, host) == 1 && SSL_set_tlsext_host_name(session, host) == 1;
}

SSL *tls_session_new(const struct tls *tls, int fd, const char *host) {
    SSL *session = SSL_new(tls->context);
    if (!session || SSL_set_fd(session, fd) != 1 || (host && !expect_host(session, host))) {
        SSL_free(session);
        ERR_clear_error();
        return NULL;
    }
    if (host)
        SSL_set_connect_state(session);
    else
        SSL_set_accept_state(session);
    return session;
}

const char *tls_failure(const SSL *session) {
    const char *reason = library_reason();
    long verdict = SSL_get_verify_result(session);
    if (verdict == X509_V_ERR_HOSTNAME_MISMATCH || verdict == X509_V_ERR_IP_ADDRESS_MISMATCH)
        return "its certificate is for another host";
    return verdict == X509_V_OK ? reason : X509_verify_cert_error_string(verdict);
}
