/* web.c: pack and read a site's requests and the pieces of its replies. */
#include "wire/web.h"

#include "wire/pack.h"
#include "wire/read.h"

enum {
    NUMBER_DIGITS_MAX = 18,
};

/* The parts follow it. Both ends are one build on one machine. */
struct packed_head {
    uint64_t body_size;
    uint32_t flags;
    uint16_t client_port, server_port;
    uint32_t sizes[WEB_PART_COUNT];
};

void web_pack_request(struct buf *params, const struct web_request *request)
{
    struct packed_head head = {request->body_size, request->flags, request->client_port,
                               request->server_port};
    msgpack_packer packer = pack_into(params);
    size_t size = sizeof(head);

    for (int i = 0; i < WEB_PART_COUNT; i++)
        size += head.sizes[i] = (uint32_t)request->parts[i].size;
    pack_array(params, 2);
    (void)msgpack_pack_bin(&packer, size); /* the buffer remembers a failure */
    buf_append(params, &head, sizeof(head));
    for (int i = 0; i < WEB_PART_COUNT; i++)
        buf_append(params, request->parts[i].data, request->parts[i].size);
    pack_bin(params, request->body);
}

bool web_read_request(struct span params, struct web_request *request)
{
    struct packed_head head;
    struct span rest, body;
    uint32_t count;

    if (!read_array(&params, &count) || count != 2 || !read_bin(&params, &rest) ||
        !read_bin(&params, &body) || rest.size < sizeof(head))
        return false;
    memcpy(&head, rest.data, sizeof(head));
    rest = span_after(rest, sizeof(head));
    *request = (struct web_request){head.flags, head.client_port, head.server_port, head.body_size,
                                    .body = body};
    for (int i = 0; i < WEB_PART_COUNT; i++) {
        if (head.sizes[i] > rest.size)
            return false;
        request->parts[i] = (struct span){rest.data, head.sizes[i]};
        rest = span_after(rest, head.sizes[i]);
    }
    return rest.size == 0;
}

void web_pack_piece(struct buf *out, const struct web_piece *piece)
{
    switch (piece->kind) {
    case WEB_PIECE_NONE:
        pack_nil(out);
        break;
    case WEB_PIECE_BYTES:
        pack_bin(out, piece->body);
        break;
    case WEB_PIECE_TEXT:
        pack_str(out, piece->body);
        break;
    case WEB_PIECE_HEAD:
        pack_array(out, 4);
        pack_uint(out, piece->number);
        pack_bin(out, piece->reason);
        pack_bin(out, piece->fields);
        pack_bin(out, piece->body);
        break;
    case WEB_PIECE_CLOSE:
        pack_array(out, 2);
        pack_uint(out, piece->number);
        pack_str(out, piece->reason);
        break;
    }
}

static bool read_numbered(struct span rest, struct web_piece *piece)
{
    uint32_t count;
    uint64_t number;

    if (!read_array(&rest, &count) || !read_uint(&rest, &number) || number > UINT16_MAX)
        return false;
    piece->number = (unsigned)number;
    piece->kind = count == 2 ? WEB_PIECE_CLOSE : WEB_PIECE_HEAD;
    if (count == 2)
        return read_str(&rest, &piece->reason);
    return count == 4 && read_bin(&rest, &piece->reason) && read_bin(&rest, &piece->fields) &&
           read_bin(&rest, &piece->body);
}

bool web_read_piece(struct span encoded, struct web_piece *piece)
{
    *piece = (struct web_piece){WEB_PIECE_NONE};
    if (read_bin(&encoded, &piece->body))
        piece->kind = WEB_PIECE_BYTES;
    else if (read_str(&encoded, &piece->body))
        piece->kind = WEB_PIECE_TEXT;
    else
        return read_nil(&encoded) || read_numbered(encoded, piece);
    return true;
}

uint16_t web_piece_status(struct span encoded)
{
    struct web_piece piece;
    const bool is_head = web_read_piece(encoded, &piece) && piece.kind == WEB_PIECE_HEAD;

    return is_head ? (uint16_t)piece.number : 0;
}

bool web_next_field(struct span *fields, struct span *name, struct span *value)
{
    const size_t name_end = span_find(*fields, 0, '\0');
    const size_t value_end = span_find(*fields, name_end + 1, '\0');

    if (value_end == fields->size)
        return false;
    *name = (struct span){fields->data, name_end};
    *value = (struct span){fields->data + name_end + 1, value_end - name_end - 1};
    *fields = span_after(*fields, value_end + 1);
    return true;
}

int64_t web_number(struct span text)
{
    int64_t number = 0;

    if (text.size == 0 || text.size > NUMBER_DIGITS_MAX)
        return -1;
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] < '0' || text.data[i] > '9')
            return -1;
        number = number * 10 + (text.data[i] - '0');
    }
    return number;
}

static bool is_token_letter(char letter)
{
    return ((letter | ' ') >= 'a' && (letter | ' ') <= 'z') || letter == '-' ||
           (letter >= '0' && letter <= '9') ||
           (letter != '\0' && strchr("!#$%&'*+.^_`|~", letter) != NULL);
}

bool web_name_is_valid(struct span name)
{
    for (size_t i = 0; i < name.size; i++)
        if (!is_token_letter(name.data[i]))
            return false;
    return name.size > 0;
}

bool web_value_is_valid(struct span value)
{
    for (size_t i = 0; i < value.size; i++) {
        const unsigned char letter = (unsigned char)value.data[i];

        if ((letter < ' ' && letter != '\t') || letter == '\x7f')
            return false;
    }
    return true;
}

/* What is wrong with a call is the server's fault here, since the client did not make it. */
unsigned web_status_of(enum mw_code code, bool started)
{
    static const unsigned statuses[] = {
        [MW_CRASHED] = 502,    [MW_WORKER_LOST] = 502, [MW_DISCONNECTED] = 502,
        [MW_OVERLOADED] = 503, [MW_UNAVAILABLE] = 503, [MW_QUARANTINED] = 503,
        [MW_CANCELLED] = 503,  [MW_TIMEOUT] = 504,     [MW_WEDGED] = 504,
    };

    if (code == MW_NOT_FOUND && !started)
        return 503; /* the pool has yet to load its code */
    return code < COUNT_OF(statuses) && statuses[code] != 0 ? statuses[code] : 500;
}
