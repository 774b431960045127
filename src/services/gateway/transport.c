/* transport.c: read and write a socket, through OpenSSL if its listener has a certificate. Runs in
 * the gateway, where SIGPIPE does nothing. */
#include "services/gateway/transport.h"

#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <sys/socket.h>

#include "base/fd.h"

#define UNSENT_BYTES_MAX (32 * KIB)

/* So that OpenSSL never asks the terminal for one. */
static char no_passphrase[] = "";

static bool use_chain(SSL_CTX *tls, struct span pem)
{
    BIO *text = BIO_new_mem_buf(pem.data, (int)pem.size);
    bool ok = text != NULL;

    for (X509 *each; ok && (each = PEM_read_bio_X509(text, NULL, NULL, no_passphrase)) != NULL;) {
        ok = SSL_CTX_get0_certificate(tls) == NULL ? SSL_CTX_use_certificate(tls, each) == 1
                                                   : SSL_CTX_add1_chain_cert(tls, each) == 1;
        X509_free(each);
    }
    BIO_free(text);
    return ok && SSL_CTX_get0_certificate(tls) != NULL &&
           ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
}

static bool use_key(SSL_CTX *tls, struct span pem)
{
    ERR_clear_error();

    BIO *text = BIO_new_mem_buf(pem.data, (int)pem.size);
    EVP_PKEY *key = text != NULL ? PEM_read_bio_PrivateKey(text, NULL, NULL, no_passphrase) : NULL;
    bool ok = key != NULL && X509_check_private_key(SSL_CTX_get0_certificate(tls), key) == 1 &&
              SSL_CTX_use_PrivateKey(tls, key) == 1;

    EVP_PKEY_free(key);
    BIO_free(text);
    return ok;
}

SSL_CTX *transport_prepare_tls(struct span certificate, struct span key, const char **why)
{
    SSL_CTX *tls = SSL_CTX_new(TLS_server_method());

    if (tls == NULL || SSL_CTX_set_min_proto_version(tls, TLS1_2_VERSION) != 1 ||
        !use_chain(tls, certificate) || !use_key(tls, key)) {
        const char *reason = ERR_reason_error_string(ERR_peek_last_error());

        *why = reason != NULL ? reason : "OpenSSL gives no reason";
        ERR_clear_error();
        SSL_CTX_free(tls);
        return NULL;
    }
    /* With no renegotiation, a write never waits for a read. HTTP itself shows a request that was
     * cut short. Sessions resume from tickets, which take no memory here. */
    SSL_CTX_set_options(tls, SSL_OP_NO_RENEGOTIATION | SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_session_cache_mode(tls, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(tls, SSL_MODE_ENABLE_PARTIAL_WRITE | SSL_MODE_ACCEPT_MOVING_WRITE_BUFFER |
                              SSL_MODE_RELEASE_BUFFERS);
    SSL_CTX_set_read_ahead(tls, 1);
    return tls;
}

bool transport_open(struct transport *transport, int fd, SSL_CTX *tls)
{
    *transport = (struct transport){.fd = fd};
    if (tls == NULL)
        return true;
    transport->tls = SSL_new(tls);
    if (transport->tls == NULL || SSL_set_fd(transport->tls, fd) != 1)
        return false;
    SSL_set_accept_state(transport->tls);
    return true;
}

void transport_close(struct transport *transport)
{
    SSL_free(transport->tls);
    transport->tls = NULL;
    fd_close(&transport->fd);
}

ssize_t transport_read(struct transport *transport, char *data, size_t capacity)
{
    if (transport->tls == NULL)
        return recv(transport->fd, data, capacity, 0);
    ERR_clear_error();

    const int size = SSL_read(transport->tls, data, (int)capacity);
    const int error = SSL_get_error(transport->tls, size);
    transport->read_needs_write = error == SSL_ERROR_WANT_WRITE;
    if (error == SSL_ERROR_NONE || error == SSL_ERROR_ZERO_RETURN)
        return MAX(size, 0);
    errno = error == SSL_ERROR_WANT_READ || error == SSL_ERROR_WANT_WRITE ? EAGAIN : EPROTO;
    return -1;
}

ssize_t transport_write(struct transport *transport, struct span bytes)
{
    if (transport->tls == NULL)
        return send(transport->fd, bytes.data, bytes.size, MSG_NOSIGNAL);
    ERR_clear_error();

    const int size = SSL_write(transport->tls, bytes.data, (int)bytes.size);
    if (size > 0)
        return size;
    errno = SSL_get_error(transport->tls, size) == SSL_ERROR_WANT_WRITE ? EAGAIN : EPROTO;
    return -1;
}

/* If it fails, the kernel only holds more. */
void transport_limit_unsent(struct transport *transport)
{
    if (!transport->limits_unsent)
        (void)fd_set_option(transport->fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, UNSENT_BYTES_MAX);
    transport->limits_unsent = true;
}

/* It cannot fail on an open socket. */
void transport_reset_at_close(const struct transport *transport, bool resets)
{
    const struct linger linger = {resets, 0};

    (void)setsockopt(transport->fd, SOL_SOCKET, SO_LINGER, &linger, sizeof(linger));
}

bool transport_is_broken(const struct transport *transport)
{
    return poll(&(struct pollfd){transport->fd, 0}, 1, 0) > 0;
}

bool transport_has_pending(const struct transport *transport)
{
    return transport->tls != NULL && SSL_has_pending(transport->tls);
}

/* If either fails, the peer has gone or reads nothing. */
void transport_shut_down(struct transport *transport)
{
    if (transport->tls != NULL)
        (void)SSL_shutdown(transport->tls);
    SSL_free(transport->tls);
    *transport = (struct transport){.fd = transport->fd};
    (void)shutdown(transport->fd, SHUT_WR);
}
