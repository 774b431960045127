/* keys.h: read CURVE keys: lines of Z85, or ZeroMQ certificates. On failure these append a
 * sentence to `why`, which never quotes the file. */
#ifndef MW_CONFIG_KEYS_H
#define MW_CONFIG_KEYS_H

#include "config/config.h"

enum {
    Z85_KEY_LENGTH = 40,
    Z85_KEY_SIZE,
};

/* The file must hold exactly one key. */
bool keys_read_secret(const char *path, uint8_t key[CONFIG_KEY_BYTES], struct buf *why);

/* What a client needs, in Z85. Both are empty without CURVE. */
struct client_keys {
    char secret[Z85_KEY_SIZE];
    char server[Z85_KEY_SIZE];
};

bool keys_read_client(const char *secret_path, const char *server_path, struct client_keys *keys,
                      struct buf *why);

/* Appends the public keys in a folder's *.pub and *.key files to `keys`, ordered by file name. */
bool keys_read_folder(const char *folder, struct buf *keys, struct buf *why);

#endif
