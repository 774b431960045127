/* site.c: declare a web pool's method, and read its requests. Runs in a template or a worker. */
#include "site.h"

#include <ctype.h>

PyObject *site_add_method(void (*handler)(struct mw_request *request), bool deferred,
                          uint32_t concurrency)
{
    const msgpack_object_str pool = mw_setting("pool").via.str;
    struct buf name = {0};

    buf_printf(&name, "%.*s" WEB_METHOD_SUFFIX, (int)pool.size, pool.ptr);

    const struct mw_method method = {
        .name = buf_text(&name),
        .handler = handler,
        .doc = "Serves the pool's web application.",
        .deferred = deferred,
        .typed_ = true,
        .marks_streams_ = true,
        .site_ = true,
        .concurrency_ = concurrency,
    };
    const bool added = mw_add_method(&method, sizeof(method));

    buf_release(&name);
    if (!added)
        return PyErr_Format(PyExc_ValueError, "%s", mw_last_error());
    Py_RETURN_NONE;
}

bool site_read_request(struct mw_request *request, struct web_request *out)
{
    const msgpack_object_bin params = mw_service_read(request).params;

    if (web_read_request((struct span){params.ptr, params.size}, out))
        return true;
    MW_FAIL(request, .code = MW_BAD_REQUEST, .not_started = true,
            .message = "this method takes only the requests of a site");
    return false;
}

static int hex_value(char digit)
{
    return digit <= '9' ? digit - '0' : (digit | ' ') - 'a' + 10;
}

/* A percent sign that starts no escape stays, as in urllib.parse.unquote. */
struct span site_unescape(struct buf *scratch, struct span path)
{
    if (span_find(path, 0, '%') == path.size)
        return path;
    buf_clear(scratch);
    for (size_t i = 0; i < path.size; i++) {
        char letter = path.data[i];

        if (letter == '%' && i + 2 < path.size && isxdigit((unsigned char)path.data[i + 1]) &&
            isxdigit((unsigned char)path.data[i + 2])) {
            letter = (char)(hex_value(path.data[i + 1]) * 16 + hex_value(path.data[i + 2]));
            i += 2;
        }
        buf_append(scratch, &letter, 1);
    }
    return buf_span(scratch);
}

bool site_is_within(struct span path, struct span root)
{
    return path.size >= root.size && memcmp(path.data, root.data, root.size) == 0 &&
           (path.size == root.size || path.data[root.size] == '/');
}
