/* credentials.c: see credentials.h. Runs in the bridge's template and in its I/O thread. */
#include "services/nats/credentials.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "services/nats/dial.h"
#include "wire/pack.h"
#include "wire/read.h"

#define FILE_MAX (16 * MIB)
#define SEED_START "SU" /* of a user's seed */
#define JWT_START "eyJ" /* {" in base64 */

enum {
    URLS_MAX = 128,
    TEXTS_MAX = URLS_MAX + 32,
};

struct reading {
    struct span config;
    struct buf *sources;
    char *texts[TEXTS_MAX]; /* to be freed at the end */
    size_t text_count;
    char *failure; /* the first */
};

static const char *keep(struct reading *reading, struct span text)
{
    pack_str(reading->sources, text);
    return reading->texts[reading->text_count++] = xmemdup(text.data, text.size);
}

static void refuse(struct reading *reading, const char *name, const char *path, const char *why)
{
    if (why != NULL && reading->failure == NULL)
        reading->failure = xasprintf("cannot use the %s %s: %s", name, path, why);
}

/* NULL if it is not set. */
static const char *setting(struct reading *reading, const char *name)
{
    struct span value, text;

    pack_text(reading->sources, name);
    if (!read_member(reading->config, name, &value) || !read_str(&value, &text))
        return NULL;
    return keep(reading, text);
}

/* The path that a setting gives, or NULL. `bytes`, unless NULL, receives what the file holds. */
static const char *file(struct reading *reading, const char *name, const char **bytes,
                        const char *(*read)(const char *, size_t, struct buf *))
{
    const char *path = setting(reading, name);
    struct buf content = {0};

    if (path != NULL)
        refuse(reading, name, path, read(path, FILE_MAX, &content));

    const char *kept = keep(reading, buf_span(&content));
    if (bytes != NULL)
        *bytes = kept;
    buf_release(&content);
    return path;
}

/* The first line of the file that the setting names, if it names one. */
static const char *secret(struct reading *reading, const char *name)
{
    const char *text = NULL, *path = file(reading, name, &text, file_read_text);
    const struct span line = {text, strcspn(text, "\r\n")};

    if (path != NULL && line.size == 0)
        refuse(reading, name, path, "its first line is empty");
    return path != NULL ? keep(reading, line) : NULL;
}

/* Empty if no line starts so. */
static struct span line_starting(const char *text, const char *start)
{
    while (*text != '\0' && strncmp(text, start, strlen(start)) != 0) {
        text += strcspn(text, "\n");
        text += strspn(text, "\n \t");
    }
    return (struct span){text, strcspn(text, "\n")};
}

/* libnats reads such a file itself, but not until a server asks for a signature. */
static const char *seed_file(struct reading *reading, const char *name, bool needs_jwt)
{
    const char *text = NULL, *path = file(reading, name, &text, file_read);
    unsigned char *signature = NULL;
    int size = 0;

    if (path == NULL)
        return NULL;
    (void)nats_Open(-1); /* nats_Sign alone does not see to that */
    if (nats_Sign(keep(reading, line_starting(text, SEED_START)), "x", &signature, &size) !=
        NATS_OK)
        refuse(reading, name, path, "it holds no valid seed of a user, alone on a line with no CR");
    else if (needs_jwt && line_starting(text, JWT_START).size == 0)
        refuse(reading, name, path, "it holds no JWT");
    free(signature);
    return path;
}

char *credentials_read(struct span config, natsOptions **options, struct buf *sources)
{
    struct reading reading = {.config = config, .sources = sources};
    const char *urls[URLS_MAX];
    struct dial dial = {.name = "mwpool bridge", .urls = urls};
    struct span list = items_of(member_value(config, "urls")), url;

    while (dial.url_count < URLS_MAX && read_str(&list, &url))
        urls[dial.url_count++] = keep(&reading, url);
    dial.user = setting(&reading, "user");
    dial.password = secret(&reading, "password_file");
    dial.token = secret(&reading, "token_file");
    dial.credentials_file = seed_file(&reading, "credentials_file", true);
    dial.nkey = setting(&reading, "nkey");
    dial.nkey_file = seed_file(&reading, "nkey_file", false);
    dial.tls_ca = file(&reading, "tls_ca", NULL, file_read);
    dial.tls_certificate = file(&reading, "tls_certificate", NULL, file_read);
    dial.tls_key = file(&reading, "tls_key", NULL, file_read);
    dial.tls = member_is_true(config, "tls");
    pack_bool(sources, dial.tls);

    const natsStatus status = dial_options(&dial, options);
    if (status != NATS_OK && reading.failure == NULL)
        reading.failure = dial_failure(status);
    while (reading.text_count > 0)
        free(reading.texts[--reading.text_count]);
    return reading.failure;
}
