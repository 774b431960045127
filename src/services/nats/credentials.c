/* credentials.c: see credentials.h. Runs in the bridge's template and in its I/O thread. */
#include "services/nats/credentials.h"

#include <stdlib.h>

#include "base/alloc.h"
#include "base/file.h"
#include "wire/pack.h"
#include "wire/read.h"

#define FILE_MAX (16 * MIB)
#define SEED_START "SU" /* of a user's seed */
#define JWT_START "eyJ" /* {" in base64 */

static const char *keep(struct credentials *credentials, struct span text)
{
    pack_str(&credentials->sources, text);
    return credentials->texts[credentials->text_count++] = xmemdup(text.data, text.size);
}

static void refuse(struct credentials *credentials, const char *name, const char *path,
                   const char *why)
{
    if (why != NULL && credentials->failure == NULL)
        credentials->failure = xasprintf("cannot use the %s %s: %s", name, path, why);
}

/* NULL if it is not set. */
static const char *setting(struct credentials *credentials, const char *name)
{
    struct span value, text;

    pack_text(&credentials->sources, name);
    if (!read_member(credentials->config, name, &value) || !read_str(&value, &text))
        return NULL;
    return keep(credentials, text);
}

/* The path that a setting gives, or NULL. `bytes`, unless NULL, receives what the file holds. */
static const char *file(struct credentials *credentials, const char *name, const char **bytes,
                        const char *(*read)(const char *, size_t, struct buf *))
{
    const char *path = setting(credentials, name);
    struct buf content = {0};

    if (path != NULL)
        refuse(credentials, name, path, read(path, FILE_MAX, &content));

    const char *kept = keep(credentials, buf_span(&content));
    if (bytes != NULL)
        *bytes = kept;
    buf_release(&content);
    return path;
}

/* The first line of the file that the setting names, if it names one. */
static const char *secret(struct credentials *credentials, const char *name)
{
    const char *text = NULL, *path = file(credentials, name, &text, file_read_text);
    const struct span line = {text, strcspn(text, "\r\n")};

    if (path != NULL && line.size == 0)
        refuse(credentials, name, path, "its first line is empty");
    return path != NULL ? keep(credentials, line) : NULL;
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
static const char *seed_file(struct credentials *credentials, const char *name, bool needs_jwt)
{
    const char *text = NULL, *path = file(credentials, name, &text, file_read);
    unsigned char *signature = NULL;
    int size = 0;

    if (path == NULL)
        return NULL;
    (void)nats_Open(-1); /* nats_Sign alone does not see to that */
    if (nats_Sign(keep(credentials, line_starting(text, SEED_START)), "x", &signature, &size) !=
        NATS_OK)
        refuse(credentials, name, path,
               "it holds no valid seed of a user, alone on a line with no CR");
    else if (needs_jwt && line_starting(text, JWT_START).size == 0)
        refuse(credentials, name, path, "it holds no JWT");
    free(signature);
    return path;
}

void credentials_read(struct credentials *credentials, struct span config)
{
    struct dial *dial = &credentials->dial;

    credentials->config = config;
    dial->user = setting(credentials, "user");
    dial->password = secret(credentials, "password_file");
    dial->token = secret(credentials, "token_file");
    dial->credentials_file = seed_file(credentials, "credentials_file", true);
    dial->nkey = setting(credentials, "nkey");
    dial->nkey_file = seed_file(credentials, "nkey_file", false);
    dial->tls_ca = file(credentials, "tls_ca", NULL, file_read);
    dial->tls_certificate = file(credentials, "tls_certificate", NULL, file_read);
    dial->tls_key = file(credentials, "tls_key", NULL, file_read);
    dial->tls = member_is_true(config, "tls");
    pack_bool(&credentials->sources, dial->tls);
    pack_str(&credentials->sources, member_value(config, "urls"));
}

void credentials_release(struct credentials *credentials)
{
    while (credentials->text_count > 0)
        free(credentials->texts[--credentials->text_count]);
    buf_release(&credentials->sources);
    free(credentials->failure);
    credentials->failure = NULL;
}
