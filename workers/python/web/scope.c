/* scope.c: make an ASGI scope. Runs in a worker. Each begins as a copy of a usual one, which costs
 * less than to fill a new dict. */
#include "asgi.h"

enum key {
    KEY_ASGI,
    KEY_CLIENT,
    KEY_EXTENSIONS,
    KEY_HEADERS,
    KEY_HTTP_VERSION,
    KEY_METHOD,
    KEY_PATH,
    KEY_QUERY_STRING,
    KEY_RAW_PATH,
    KEY_ROOT_PATH,
    KEY_SCHEME,
    KEY_SERVER,
    KEY_STATE,
    KEY_SUBPROTOCOLS,
    KEY_COUNT,
};

static const char *const key_names[KEY_COUNT] = {
    [KEY_ASGI] = "asgi",
    [KEY_CLIENT] = "client",
    [KEY_EXTENSIONS] = "extensions",
    [KEY_HEADERS] = "headers",
    [KEY_HTTP_VERSION] = "http_version",
    [KEY_METHOD] = "method",
    [KEY_PATH] = "path",
    [KEY_QUERY_STRING] = "query_string",
    [KEY_RAW_PATH] = "raw_path",
    [KEY_ROOT_PATH] = "root_path",
    [KEY_SCHEME] = "scheme",
    [KEY_SERVER] = "server",
    [KEY_STATE] = "state",
    [KEY_SUBPROTOCOLS] = "subprotocols",
};

struct kind {
    PyObject *usual, *versions;
};

static PyObject *keys[KEY_COUNT];
static struct kind http, websocket;
static PyObject *lifespan_state;

/* Takes the reference. */
static PyObject *keep(PyObject *object)
{
    PyObject *kept = host_keep(object);

    Py_XDECREF(object);
    return kept;
}

static bool init_kind(struct kind *kind, const char *type, const char *scheme, const char *spec)
{
    kind->versions = keep(Py_BuildValue("{ssss}", "version", "3.0", "spec_version", spec));
    kind->usual = keep(Py_BuildValue(
        "{NNNNNsNsNy}", PyUnicode_InternFromString("type"), PyUnicode_InternFromString(type),
        PyUnicode_InternFromString("scheme"), PyUnicode_InternFromString(scheme),
        PyUnicode_InternFromString("http_version"), "1.1", PyUnicode_InternFromString("root_path"),
        "", PyUnicode_InternFromString("query_string"), ""));
    if (kind->versions == NULL || kind->usual == NULL)
        return false;

    const enum key own[] = {KEY_ASGI, KEY_CLIENT,   KEY_SERVER, KEY_HEADERS,
                            KEY_PATH, KEY_RAW_PATH, KEY_STATE};
    for (size_t i = 0; i < COUNT_OF(own); i++) {
        if (PyDict_SetItem(kind->usual, keys[own[i]], Py_None) != 0)
            return false;
    }
    return true;
}

bool scope_init(PyObject *state)
{
    for (size_t i = 0; i < KEY_COUNT; i++) {
        keys[i] = keep(PyUnicode_InternFromString(key_names[i]));
        if (keys[i] == NULL)
            return false;
    }
    lifespan_state = host_keep(state);
    /* From 2.4 on an HTTP `send` raises once the client has left. Starlette then stops listening
     * for a disconnect, so that a quiet stream would never hear of one. */
    return lifespan_state != NULL && init_kind(&http, "http", "http", "2.3") &&
           init_kind(&websocket, "websocket", "ws", "2.4") &&
           PyDict_SetItem(http.usual, keys[KEY_METHOD], keep(PyUnicode_InternFromString("GET"))) ==
               0;
}

/* Takes the reference to `value`, which is NULL after an exception. */
static bool set(PyObject *scope, enum key key, PyObject *value)
{
    const bool done = value != NULL && PyDict_SetItem(scope, keys[key], value) == 0;

    Py_XDECREF(value);
    return done;
}

static PyObject *text_of(struct span span)
{
    return PyUnicode_DecodeUTF8(span.data, (Py_ssize_t)span.size, "replace");
}

/* Takes the reference to `item`. */
static void append(PyObject **list, PyObject *item)
{
    if (item == NULL || PyList_Append(*list, item) != 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

static PyObject *headers_of(struct span fields)
{
    PyObject *headers = PyList_New(0);
    struct span name, value;

    while (headers != NULL && web_next_field(&fields, &name, &value))
        append(&headers, site_pair(site_bytes(name), site_bytes(value)));
    return headers;
}

static void append_tokens(PyObject **list, struct span value)
{
    for (size_t start = 0, end = 0; *list != NULL && start < value.size; start = ++end) {
        while (end < value.size && strchr(", \t", value.data[end]) == NULL)
            end++;
        if (end > start)
            append(list, text_of((struct span){value.data + start, end - start}));
    }
}

static PyObject *subprotocols_of(struct span fields)
{
    PyObject *offered = PyList_New(0);
    struct span name, value;

    while (web_next_field(&fields, &name, &value)) {
        if (span_is(name, "sec-websocket-protocol"))
            append_tokens(&offered, value);
    }
    return offered;
}

static bool set_addresses(PyObject *scope, const struct web_request *request)
{
    const struct span client = request->parts[WEB_CLIENT];
    const struct span server = request->parts[WEB_SERVER];

    if (client.size > 0 &&
        !set(scope, KEY_CLIENT, site_pair(text_of(client), PyLong_FromLong(request->client_port))))
        return false;
    return server.size == 0 ||
           set(scope, KEY_SERVER,
               site_pair(text_of(server), request->server_port > 0
                                              ? PyLong_FromLong(request->server_port)
                                              : Py_BuildValue("")));
}

static bool set_path(PyObject *scope, struct span raw)
{
    struct buf scratch = {0};
    const struct span path = site_unescape(&scratch, raw);
    const bool done = set(scope, KEY_PATH, scratch.failed ? PyErr_NoMemory() : text_of(path)) &&
                      set(scope, KEY_RAW_PATH, site_bytes(raw));

    buf_release(&scratch);
    return done;
}

/* ASGI's path includes its root, which a proxy may have taken off. */
static bool set_mounted_path(PyObject *scope, struct span root, struct span raw)
{
    struct buf whole = {0};
    struct buf scratch = {0};

    if (!site_is_within(site_unescape(&scratch, raw), root))
        buf_append(&whole, root.data, root.size);
    buf_append(&whole, raw.data, raw.size);

    const bool done = set(scope, KEY_ROOT_PATH,
                          whole.failed || scratch.failed ? PyErr_NoMemory() : text_of(root)) &&
                      set_path(scope, buf_span(&whole));
    buf_release(&whole);
    buf_release(&scratch);
    return done;
}

static bool set_target(PyObject *scope, const struct span *parts)
{
    if (parts[WEB_QUERY].size > 0 && !set(scope, KEY_QUERY_STRING, site_bytes(parts[WEB_QUERY])))
        return false;
    return parts[WEB_SCRIPT_NAME].size > 0
               ? set_mounted_path(scope, parts[WEB_SCRIPT_NAME], parts[WEB_PATH])
               : set_path(scope, parts[WEB_PATH]);
}

static bool set_for_http(PyObject *scope, const struct web_request *request)
{
    const struct span method = request->parts[WEB_METHOD];

    return (span_is(method, "GET") || set(scope, KEY_METHOD, text_of(method))) &&
           ((request->flags & WEB_SECURE) == 0 ||
            set(scope, KEY_SCHEME, PyUnicode_FromString("https"))) &&
           ((request->flags & WEB_HTTP_1_0) == 0 ||
            set(scope, KEY_HTTP_VERSION, PyUnicode_FromString("1.0")));
}

static bool set_for_websocket(PyObject *scope, const struct web_request *request)
{
    return set(scope, KEY_SUBPROTOCOLS, subprotocols_of(request->parts[WEB_FIELDS])) &&
           set(scope, KEY_EXTENSIONS, Py_BuildValue("{s{}}", "websocket.http.response")) &&
           ((request->flags & WEB_SECURE) == 0 ||
            set(scope, KEY_SCHEME, PyUnicode_FromString("wss")));
}

PyObject *scope_of(const struct web_request *request)
{
    const bool is_websocket = (request->flags & WEB_WEBSOCKET) != 0;
    const struct kind *kind = is_websocket ? &websocket : &http;
    PyObject *scope = PyDict_Copy(kind->usual);

    if (scope != NULL && set(scope, KEY_ASGI, PyDict_Copy(kind->versions)) &&
        set(scope, KEY_STATE, PyDict_Copy(lifespan_state)) &&
        set(scope, KEY_HEADERS, headers_of(request->parts[WEB_FIELDS])) &&
        set_addresses(scope, request) && set_target(scope, request->parts) &&
        (is_websocket ? set_for_websocket(scope, request) : set_for_http(scope, request)))
        return scope;
    Py_XDECREF(scope);
    return NULL;
}
