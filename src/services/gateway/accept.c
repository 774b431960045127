/* accept.c: choose a reply's media type by the request's Accept. Runs in the gateway. Of our types,
 * the first that it weighs most is chosen. A wildcard never stands for a stream. */
#include "services/gateway/accept.h"

#include <stdlib.h>
#include <strings.h>

#include "services/gateway/head.h"

/* What the header says of our types. */
struct weights {
    enum body_format body; /* the best that it names */
    enum stream_format stream;
    double of_body, of_stream, of_unnamed;
    bool stream_leads; /* that body */
    bool named[BODY_BYTES + 1];
};

const char *stream_media_type(enum stream_format format)
{
    return format == STREAM_EVENTS ? EVENTS_TYPE : LINES_TYPE;
}

static bool names(struct span item, const char *media_type)
{
    const size_t size = strlen(media_type);

    return strncasecmp(item.data, media_type, size) == 0 &&
           strchr(" \t;,", item.data[size]) != NULL;
}

static void weigh_stream(struct weights *weights, enum stream_format format, double weight)
{
    if (weight <= weights->of_stream)
        return;
    weights->stream = format;
    weights->of_stream = weight;
    weights->stream_leads = weight > weights->of_body;
}

static void weigh_body(struct weights *weights, enum body_format format, double weight)
{
    weights->named[format] = true;
    if (weight <= weights->of_body)
        return;
    weights->body = format;
    weights->of_body = weight;
    weights->stream_leads &= weights->of_stream >= weight;
}

static void weigh(struct weights *weights, struct span item)
{
    const struct span q = head_parameter(item, "q");
    const double said = q.size > 0 ? strtod(q.data, NULL) : 1;
    const double weight = said > 0 ? MIN(said, 1) : 0;
    enum body_format format;

    if (item.data[0] == '*' || names(item, "application/*"))
        weights->of_unnamed = weight;
    else if (body_format_named(item.data, &format))
        weigh_body(weights, format, weight);
    else if (names(item, LINES_TYPE))
        weigh_stream(weights, STREAM_LINES, weight);
    else if (names(item, EVENTS_TYPE))
        weigh_stream(weights, STREAM_EVENTS, weight);
}

/* A type that it does not name comes in only for want of a better: the request's own, unless that
 * is bytes, and then the other. */
struct accepted accept_read(const char *header, enum body_format own)
{
    const enum body_format usual = own == BODY_MSGPACK ? BODY_MSGPACK : BODY_JSON;
    const enum body_format other = own == BODY_MSGPACK ? BODY_JSON : BODY_MSGPACK;
    struct weights weights = {usual};
    struct span item;

    if (header == NULL)
        return (struct accepted){usual, STREAM_NONE};
    for (struct span list = span_of(header); head_next_item(&list, ',', &item);)
        weigh(&weights, item);

    const bool streams = weights.stream_leads && weights.of_stream >= weights.of_unnamed;
    const bool has_best = weights.of_body > 0 && weights.of_body >= weights.of_unnamed;
    if (!has_best && !(weights.named[usual] && weights.named[other]))
        weights.body = weights.named[usual] ? other : usual;
    return (struct accepted){weights.body, streams ? weights.stream : STREAM_NONE};
}
