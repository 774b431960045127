/* request.c: begin and finish a request to a site. Runs in the gateway. */
#include "services/gateway/site/request.h"

#include "services/gateway/site/access_log.h"
#include "services/gateway/site/tunnel.h"
#include "worker/door.h"

enum {
    TITLE_BYTES_MAX = 512, /* so that it fits in a call's meta beside all the headers */
};

void request_begin(struct site_request *request)
{
    struct client *client = &request->http.client;

    request->is_open = true;
    request->from = forwarded_read(&request->http.head, &client->peer);
    caller_name_address(&request->caller, &request->from.client);
    client->caller = (struct span){request->caller.name, request->caller.size};
}

struct span request_title(const struct site_request *request)
{
    static char title[TITLE_BYTES_MAX];
    const char *end = title + sizeof(title) - sizeof("%00");
    char *next = stpcpy(title, llhttp_method_name(request->http.method));

    *next++ = ' ';
    for (const char *path = request->http.head.path; *path != '\0' && next < end; path++) {
        const unsigned char letter = (unsigned char)*path;

        if (letter > ' ' && letter <= '~') {
            *next++ = *path;
        } else {
            *next++ = '%';
            *next++ = "0123456789ABCDEF"[letter >> 4];
            *next++ = "0123456789ABCDEF"[letter & 0xf];
        }
    }
    *next = '\0';
    return (struct span){title, (size_t)(next - title)};
}

void request_drop_call(struct site_request *request)
{
    if (request->is_calling) {
        mw_connection_close(request->connection);
        request->connection = NULL;
    }
    request->is_calling = false;
    upload_release(&request->upload);
}

void request_finish(struct site_request *request)
{
    struct site_reply *reply = &request->reply;

    if (!request->is_open)
        return;
    request->is_open = false;
    access_log_add(&request->http, &request->from.client, reply->status,
                   reply->size - backlog_size(&reply->backlog));
    request_drop_call(request);
    tunnel_destroy(&request->tunnel);
    backlog_release(&reply->backlog);
    *reply = (struct site_reply){0};
    client_hold(&request->http.client, 0);
}
