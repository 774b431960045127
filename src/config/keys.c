/* keys.c: read CURVE keys from files. Runs in the mwpool program, with no ZeroMQ context. */
#include "config/keys.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>
#include <zmq.h>

#include "base/paths.h"
#include "base/text.h"
#include "config/files.h"

#define BLANKS " \t"

enum {
    CLIENTS_MAX = 65536,
};

static bool decode(const char *text, size_t length, struct buf *keys)
{
    char z85[Z85_KEY_SIZE] = "";
    uint8_t key[CONFIG_KEY_BYTES];

    if (length != Z85_KEY_LENGTH)
        return false;
    for (size_t i = 0; i < length; i++) {
        if (text[i] <= ' ' || text[i] > '}') /* libzmq indexes a table with it */
            return false;
        z85[i] = text[i];
    }
    if (zmq_z85_decode(key, z85) == NULL)
        return false;
    buf_append(keys, key, sizeof(key));
    return true;
}

/* Takes the key from a bare line, or from `LABEL = "KEY"`. False if the line is a broken key. */
static bool read_line(const char *line, const char *label, struct buf *keys)
{
    line += strspn(line, BLANKS);
    if (decode(line, strcspn(line, BLANKS), keys))
        return true;
    if (strncmp(line, label, strlen(label)) != 0)
        return true;
    line += strlen(label);
    line += strspn(line, BLANKS);
    if (*line++ != '=')
        return false;
    line += strspn(line, BLANKS "\"'");
    return decode(line, strcspn(line, BLANKS "\"'"), keys);
}

static bool read_keys(const char *path, const char *label, struct buf *keys, struct buf *why)
{
    struct buf file = {0};
    size_t before = keys->size;
    const char *problem = files_read_text(path, MIB, &file);

    buf_append(&file, "", 1);
    char *rest = problem == NULL ? file.data : NULL;
    while (problem == NULL && rest != NULL) {
        if (!read_line(strsep(&rest, "\r\n"), label, keys))
            problem = "a key in it is not 40 characters of Z85";
    }
    if (problem != NULL)
        buf_printf(why, "cannot read %s: %s", path, problem);
    else if (keys->size == before)
        buf_printf(why, "%s holds no %s, nor a line of 40 Z85 characters; see 'mwpool keygen'",
                   path, label);
    if (file.data != NULL)
        explicit_bzero(file.data, file.size);
    buf_release(&file);
    return problem == NULL && keys->size > before;
}

static bool read_one(const char *path, const char *label, uint8_t *key, struct buf *why)
{
    struct buf keys = {0};
    bool ok = read_keys(path, label, &keys, why);

    if (ok && keys.size != CONFIG_KEY_BYTES) {
        buf_printf(why, "%s holds more than one key", path);
        ok = false;
    }
    if (ok)
        memcpy(key, keys.data, CONFIG_KEY_BYTES);
    if (keys.data != NULL)
        explicit_bzero(keys.data, keys.size);
    buf_release(&keys);
    return ok;
}

bool keys_read_secret(const char *path, uint8_t key[CONFIG_KEY_BYTES], struct buf *why)
{
    return read_one(path, "secret-key", key, why);
}

bool keys_read_client(const char *secret_path, const char *server_path, struct client_keys *keys,
                      struct buf *why)
{
    uint8_t secret[CONFIG_KEY_BYTES], server[CONFIG_KEY_BYTES];
    const bool ok = keys_read_secret(secret_path, secret, why) &&
                    read_one(server_path, "public-key", server, why);

    if (ok) {
        zmq_z85_encode(keys->secret, secret, sizeof(secret));
        zmq_z85_encode(keys->server, server, sizeof(server));
    }
    explicit_bzero(secret, sizeof(secret));
    return ok;
}

/* pyzmq writes each NAME.key_secret beside its NAME.key. */
static int is_wanted(const struct dirent *entry)
{
    return entry->d_name[0] != '.' && !text_glob("*.key_secret", entry->d_name);
}

static bool read_client(const char *folder, const char *name, struct buf *keys, struct buf *why)
{
    char *path = paths_join(folder, name);
    bool ok = false;

    /* Nobody should have to guess whether alice.pub.old still lets Alice in. */
    if (text_glob("*.pub", name) || text_glob("*.key", name))
        ok = read_keys(path, "public-key", keys, why);
    else
        buf_printf(why, "%s is not named *.pub or *.key; rename it or take it away", path);
    free(path);
    if (ok && keys->size > (size_t)CLIENTS_MAX * CONFIG_KEY_BYTES) {
        buf_printf(why, "%s holds more than %d keys", folder, CLIENTS_MAX);
        return false;
    }
    return ok;
}

bool keys_read_folder(const char *folder, struct buf *keys, struct buf *why)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_wanted, alphasort);
    bool ok = count > 0;

    if (count < 0)
        buf_printf(why, "cannot read the folder %s: %s", folder, strerror(errno));
    else if (count == 0)
        buf_printf(why, "%s holds no public key, so nobody could connect", folder);
    for (int i = 0; i < count; i++) {
        ok = ok && read_client(folder, entries[i]->d_name, keys, why);
        free(entries[i]);
    }
    free(entries);
    return ok;
}
