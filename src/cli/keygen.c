/* keygen.c: `mwpool keygen` makes a CURVE key pair, as two ZeroMQ certificates. */
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>
#include <zmq.h>

#include "base/alloc.h"
#include "cli/cli.h"
#include "config/keys.h"

/* Never replaces a file, and leaves none behind if it fails. `secret_key` may be NULL. */
static bool write_certificate(const char *path, const char *public_key, const char *secret_key)
{
    int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, secret_key != NULL ? 0600 : 0644);
    bool ok = fd >= 0;

    ok = ok &&
         dprintf(fd, "# ZeroMQ CURVE %s\nmetadata\ncurve\n    public-key = \"%s\"\n",
                 secret_key != NULL ? "secret certificate: keep it private" : "public certificate",
                 public_key) > 0;
    if (secret_key != NULL)
        ok = ok && dprintf(fd, "    secret-key = \"%s\"\n", secret_key) > 0;
    ok = ok && fsync(fd) == 0;
    if (!ok)
        cli_fail(STATUS_FAILED, "cannot write %s: %s", path, strerror(errno));
    if (fd >= 0)
        (void)close(fd);
    if (fd >= 0 && !ok)
        (void)unlink(path);
    return ok;
}

static enum exit_status keygen(const struct invocation *invocation)
{
    char public_key[Z85_KEY_SIZE];
    char secret_key[Z85_KEY_SIZE];

    if (zmq_curve_keypair(public_key, secret_key) != 0)
        return cli_fail(STATUS_FAILED, "libzmq cannot make a key: %s", zmq_strerror(errno));

    char *secret_path = xasprintf("%s.key", invocation->operands[0]);
    char *public_path = xasprintf("%s.pub", invocation->operands[0]);
    bool ok = write_certificate(secret_path, public_key, secret_key);
    if (ok && !write_certificate(public_path, public_key, NULL)) {
        (void)unlink(secret_path);
        ok = false;
    }
    if (ok)
        puts(public_key);
    explicit_bzero(secret_key, sizeof(secret_key));
    free(secret_path);
    free(public_path);
    return ok ? STATUS_DONE : STATUS_FAILED;
}

const struct command command_keygen = {
    .name = "keygen",
    .operands = "NAME",
    .summary = "make a key pair for a ZeroMQ listener or its client",
    .details = "Writes the secret key to NAME.key and the public key to NAME.pub, and prints the\n"
               "public key. Give a listener its NAME.key as `key`, and put each client's\n"
               "NAME.pub in its `clients` folder. No file is ever replaced.",
    .min_operands = 1,
    .max_operands = 1,
    .run = keygen,
};
