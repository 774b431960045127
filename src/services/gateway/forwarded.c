/* forwarded.c: read the headers of trusted proxies. Runs in the gateway. Each proxy adds its peer
 * to the end of a list. So the client is the last entry that is not one of them, and what stands
 * before that is the client's own invention. */
#include "services/gateway/forwarded.h"

#include "services/gateway/settings.h"
#include "wire/web.h"

/* To trust every peer is not to take every client for a proxy: it could then name any address. */
static bool is_listed_proxy(const struct address *address)
{
    return address_is_in(address, buf_span(&settings.trusted), 1);
}

struct forwarded forwarded_read(const struct head *head, const struct address *peer)
{
    const char *plain = head->headers[HEADER_FORWARDED_FOR];
    const char *text = plain != NULL ? plain : head->headers[HEADER_FORWARDED];
    const struct forwarded direct = {
        peer->is_unix || address_is_in(peer, buf_span(&settings.trusted), 0), .client = *peer};
    struct forwarded found = direct;
    struct address each;
    struct span item;

    if (text == NULL || !direct.is_trusted)
        return direct;
    for (struct span list = span_of(text); head_next_item(&list, ',', &item);) {
        if (!address_read(plain != NULL ? item : head_parameter(item, "for"), &each))
            found = direct;
        else if (!found.names_client || !is_listed_proxy(&each))
            found = (struct forwarded){true, true, each};
        else
            found.hops++;
    }
    return found;
}

/* The entry of the client's own proxy, or the first if there are too few. */
static struct span find_entry(const char *text, size_t hops)
{
    struct span item = span_of(""), each;
    size_t count = 0;

    for (struct span list = span_of(text); head_next_item(&list, ',', &each);)
        count++;
    for (struct span list = span_of(text); head_next_item(&list, ',', &item) && count > hops + 1;)
        count--;
    return item;
}

static bool names_tls(struct span word)
{
    static const char *const words[] = {"https", "wss", "\"https\"", "ssl", "on"};

    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (web_word_is(word, words[i]))
            return true;
    return false;
}

/* The most usual header has the say: a proxy that sets it may pass the others on from the client.
 */
bool forwarded_is_secure(const struct forwarded *from, const struct head *head, bool is_secure)
{
    const char *standard = head->headers[HEADER_FORWARDED];

    if (!from->is_trusted)
        return is_secure;
    for (int i = HEADER_FORWARDED_PROTO; i <= HEADER_FORWARDED_SSL; i++)
        if (head->headers[i] != NULL)
            return names_tls(find_entry(head->headers[i], from->hops));
    if (standard == NULL)
        return is_secure;

    const struct span scheme = head_parameter(find_entry(standard, from->hops), "proto");
    return scheme.data != NULL ? names_tls(scheme) : is_secure;
}

bool forwarded_is_header(struct span name)
{
    const struct span family = span_of("x-forwarded-");

    return span_equal((struct span){name.data, MIN(name.size, family.size)}, family) ||
           span_is(name, "forwarded") || span_is(name, "x-real-ip");
}
