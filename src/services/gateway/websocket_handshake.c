/* websocket_handshake.c: check and answer the opening handshake of RFC 6455. Runs in the gateway.
 */
#include "services/gateway/websocket_handshake.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

#include "wire/web.h"

#define VERSION "13"
#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define BASE64_DIGITS "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"

enum {
    KEY_DIGITS = 22, /* of 16 bytes, before the padding */
    KEY_SIZE = KEY_DIGITS + 2,
    PROOF_SIZE = 28,
};

bool websocket_is_asked(const struct http *http)
{
    const char *offers = http->head.headers[HEADER_UPGRADE];
    struct span offer;

    if (!http->offers_upgrade || offers == NULL)
        return false;
    for (struct span list = span_of(offers); head_next_item(&list, ',', &offer);)
        if (web_word_is(offer, "websocket"))
            return true;
    return false;
}

static const char *fault_of(const struct http *http)
{
    const char *key = http->head.headers[HEADER_WEBSOCKET_KEY];

    if (http->method != HTTP_GET)
        return "a WebSocket's handshake must be a GET";
    if (http->content_length > 0 || http->head.headers[HEADER_TRANSFER_ENCODING] != NULL)
        return "a WebSocket's handshake must have no body";
    if (key == NULL || strspn(key, BASE64_DIGITS) != KEY_DIGITS ||
        strcmp(key + KEY_DIGITS, "==") != 0)
        return "a WebSocket's handshake must have one Sec-WebSocket-Key, of 16 bytes in base64";
    if (http->head.headers[HEADER_WEBSOCKET_VERSION] == NULL)
        return "a WebSocket's handshake must have a Sec-WebSocket-Version";
    return NULL;
}

static void add_upgrade(struct http *http)
{
    http_add_header(http, "Upgrade", "websocket");
    http_add_header(http, "Connection", "Upgrade");
}

/* Another version may have other rules, so that comes first. */
unsigned websocket_check_handshake(struct http *http, const char **why)
{
    const char *version = http->head.headers[HEADER_WEBSOCKET_VERSION];

    if (version != NULL && strcmp(version, VERSION) != 0) {
        add_upgrade(http);
        http_add_header(http, "Sec-WebSocket-Version", VERSION);
        *why = "the only Sec-WebSocket-Version is " VERSION;
        return HTTP_STATUS_UPGRADE_REQUIRED;
    }
    *why = fault_of(http);
    return *why != NULL ? HTTP_STATUS_BAD_REQUEST : 0;
}

void websocket_add_acceptance(struct http *http)
{
    unsigned char text[KEY_SIZE + sizeof(KEY_SUFFIX)], digest[SHA_DIGEST_LENGTH] = {0};
    unsigned char proof[PROOF_SIZE + 1];

    memcpy(text, http->head.headers[HEADER_WEBSOCKET_KEY], KEY_SIZE);
    memcpy(text + KEY_SIZE, KEY_SUFFIX, sizeof(KEY_SUFFIX));
    http->client.output.tail.failed |= SHA1(text, sizeof(text) - 1, digest) == NULL;
    (void)EVP_EncodeBlock(proof, digest, sizeof(digest));
    add_upgrade(http);
    http_add_header(http, "Sec-WebSocket-Accept", (const char *)proof);
}
