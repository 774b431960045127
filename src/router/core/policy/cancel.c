/* cancel.c: end the requests of a caller that has given up or gone. */
#include "router/core/policy/policy.h"

bool cancel_request(struct connection *connection, int64_t msgid, struct span envelope)
{
    struct request *request = connection_find_request(connection, msgid, envelope);

    if (request != NULL)
        answer_error(request, MW_CANCELLED, "the caller cancelled this request");
    return request != NULL;
}

void cancel_all(struct connection *connection, const char *why)
{
    struct request *request;

    events_unsubscribe_all(connection);
    while ((request = TAILQ_LAST(&connection->requests, request_list)) != NULL &&
           !request->to.notification)
        answer_error(request, MW_CANCELLED, "%s", why);
}

static void cancel_one(struct connection *connection)
{
    connection->gone = true;
    connection_leave_carrier(connection);
    cancel_all(connection, "the caller hung up");
    connection_set_unsent(connection, 0);
}

void cancel_connection(struct connection *connection)
{
    struct connection *carried;

    while ((carried = LIST_FIRST(&connection->carried)) != NULL) {
        cancel_one(carried);
        carried->ops->settled(carried);
    }
    cancel_one(connection);
}
