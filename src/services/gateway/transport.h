/* transport.h: the bytes of one accepted socket, in the clear or through TLS. Nothing blocks. */
#ifndef MW_SERVICES_GATEWAY_TRANSPORT_H
#define MW_SERVICES_GATEWAY_TRANSPORT_H

#include <openssl/types.h>
#include <sys/types.h>

#include "base/buf.h"

struct transport {
    int fd;
    SSL *tls;              /* NULL in the clear */
    bool read_needs_write; /* TLS has something to send before the last read can go on */
    bool limits_unsent;
};

/* For a PEM chain and its key. NULL if they cannot be used, with the cause in `why`. */
SSL_CTX *transport_prepare_tls(struct span certificate, struct span key, const char **why);

/* Takes over `fd`, even if it fails. The first reads make the handshake, unless `tls` is NULL. */
bool transport_open(struct transport *transport, int fd, SSL_CTX *tls);
void transport_close(struct transport *transport);

/* As read(2) and write(2). After EAGAIN, the next write must start with the same bytes. */
ssize_t transport_read(struct transport *transport, char *data, size_t capacity);
ssize_t transport_write(struct transport *transport, struct span bytes);

/* Keeps what the kernel takes, beyond what is in flight, small. The socket then becomes writable at
 * each of a slow reader's steps, rather than once in some megabytes. Call it early: what the
 * kernel already has must all go before the next step shows. */
void transport_limit_unsent(struct transport *transport);

/* From now on its close is a reset, also if the gateway dies; or it is an orderly one again. */
void transport_reset_at_close(const struct transport *transport, bool resets);

/* Whether the peer is known to read nothing more. */
bool transport_is_broken(const struct transport *transport);

/* Whether there is more to read than the descriptor shows. */
bool transport_has_pending(const struct transport *transport);

/* Says that nothing more will be written. What is read afterwards is fit only to be discarded. */
void transport_shut_down(struct transport *transport);

#endif
