/* environ.c: make the `environ` of a WSGI request. Runs in a worker. Owns the dict that each is a
 * copy of, and the keys of the headers that came lately. */
#include "wsgi.h"

enum key {
    /* The last request's value of each of these is kept, since the next will likely share it. */
    KEY_REQUEST_METHOD,
    KEY_SCRIPT_NAME,
    KEY_SERVER_PROTOCOL,
    KEY_SERVER_NAME,
    KEY_SERVER_PORT,
    KEY_REMOTE_ADDR,
    KEY_URL_SCHEME,
    SHARED_KEY_COUNT,

    KEY_PATH_INFO = SHARED_KEY_COUNT,
    KEY_QUERY_STRING,
    KEY_RAW_URI,
    KEY_REQUEST_URI,
    KEY_REMOTE_PORT,
    KEY_INPUT,
    KEY_COUNT,
};

enum {
    KEPT_TEXT_MAX = 55,
    HEADER_PLACES = 256,
    PORT_DIGITS_MAX = 5,
};

static const char *const key_names[KEY_COUNT] = {
    [KEY_REQUEST_METHOD] = "REQUEST_METHOD",
    [KEY_SCRIPT_NAME] = "SCRIPT_NAME",
    [KEY_SERVER_PROTOCOL] = "SERVER_PROTOCOL",
    [KEY_SERVER_NAME] = "SERVER_NAME",
    [KEY_SERVER_PORT] = "SERVER_PORT",
    [KEY_REMOTE_ADDR] = "REMOTE_ADDR",
    [KEY_URL_SCHEME] = "wsgi.url_scheme",
    [KEY_PATH_INFO] = "PATH_INFO",
    [KEY_QUERY_STRING] = "QUERY_STRING",
    [KEY_RAW_URI] = "RAW_URI",
    [KEY_REQUEST_URI] = "REQUEST_URI",
    [KEY_REMOTE_PORT] = "REMOTE_PORT",
    [KEY_INPUT] = "wsgi.input",
};

/* A string, and the bytes that it was made from. */
struct kept {
    PyObject *string;
    uint8_t size;
    char text[KEPT_TEXT_MAX];
};

static PyObject *base;
static PyObject *keys[KEY_COUNT];
static struct kept shared[SHARED_KEY_COUNT];
static struct kept header_keys[HEADER_PLACES];
static struct buf scratch; /* no Python code runs while it is in use; max_head bounds it */

/* The base has every key, so that no copy has to grow for them. */
bool environ_init(PyObject *constants)
{
    base = host_keep(constants);
    for (int i = 0; base != NULL && i < KEY_COUNT; i++) {
        keys[i] = PyUnicode_InternFromString(key_names[i]);
        if (keys[i] == NULL || PyDict_SetItem(base, keys[i], Py_None) != 0)
            return false;
    }
    return base != NULL;
}

static PyObject *string_of(struct span text)
{
    return PyUnicode_DecodeLatin1(text.size > 0 ? text.data : "", (Py_ssize_t)text.size, NULL);
}

/* Of text that may be in `scratch`. */
static PyObject *string_of_scratch(struct span text)
{
    if (!scratch.failed)
        return string_of(text);
    buf_clear(&scratch);
    return PyErr_NoMemory();
}

static bool is_kept(const struct kept *kept, struct span text)
{
    return kept->string != NULL && span_equal((struct span){kept->text, kept->size}, text);
}

static void keep(struct kept *kept, struct span text, PyObject *string)
{
    Py_CLEAR(kept->string);
    if (text.size > KEPT_TEXT_MAX)
        return;
    Py_INCREF(string);
    kept->string = string;
    kept->size = (uint8_t)text.size;
    if (text.size > 0)
        memcpy(kept->text, text.data, text.size);
}

/* Takes the reference to `value`, which may be NULL after a failure. */
static bool put(PyObject *dict, PyObject *key, PyObject *value)
{
    const bool done = value != NULL && PyDict_SetItem(dict, key, value) == 0;

    Py_XDECREF(value);
    return done;
}

static bool put_shared(PyObject *variables, enum key key, struct span text)
{
    if (is_kept(&shared[key], text))
        return PyDict_SetItem(variables, keys[key], shared[key].string) == 0;

    PyObject *string = string_of(text);
    if (string != NULL)
        keep(&shared[key], text, string);
    return put(variables, keys[key], string);
}

static struct span port_text(unsigned port, char space[PORT_DIGITS_MAX])
{
    size_t start = PORT_DIGITS_MAX;

    for (; port > 0; port /= 10)
        space[--start] = (char)('0' + port % 10);
    return (struct span){space + start, PORT_DIGITS_MAX - start};
}

/* A Unix socket has no name or port that a URL could hold, so they are the Host header's. */
static void name_server_by_host(const struct web_request *request, struct span *name,
                                struct span *port)
{
    struct span fields = request->parts[WEB_FIELDS], field, host;

    *name = span_of("localhost");
    *port = span_of((request->flags & WEB_SECURE) != 0 ? "443" : "80");
    while (web_next_field(&fields, &field, &host)) {
        if (!span_is(field, "host") || host.size == 0)
            continue;

        const size_t colon =
            span_find(host, host.data[0] == '[' ? span_find(host, 0, ']') : 0, ':');
        if (colon > 0)
            *name = (struct span){host.data, colon};
        if (colon + 1 < host.size)
            *port = span_after(host, colon + 1);
    }
}

static bool put_addresses(PyObject *variables, const struct web_request *request)
{
    char space[PORT_DIGITS_MAX];
    struct span name = request->parts[WEB_SERVER], port = port_text(request->server_port, space);

    if (request->server_port == 0)
        name_server_by_host(request, &name, &port);
    if (!put_shared(variables, KEY_SERVER_NAME, name) ||
        !put_shared(variables, KEY_SERVER_PORT, port) ||
        !put_shared(variables, KEY_REMOTE_ADDR, request->parts[WEB_CLIENT]))
        return false;
    if (request->client_port == 0)
        return PyDict_DelItem(variables, keys[KEY_REMOTE_PORT]) == 0;
    return put(variables, keys[KEY_REMOTE_PORT], string_of(port_text(request->client_port, space)));
}

/* A proxy may have taken the prefix off already. */
static struct span without_prefix(struct span path, struct span prefix)
{
    return prefix.size > 0 && site_is_within(path, prefix) ? span_after(path, prefix.size) : path;
}

static PyObject *uri_of(struct span path, struct span query)
{
    if (query.size == 0)
        return string_of(path);
    buf_clear(&scratch);
    buf_append(&scratch, path.data, path.size);
    buf_append(&scratch, "?", 1);
    buf_append(&scratch, query.data, query.size);
    return string_of_scratch(buf_span(&scratch));
}

static bool put_target(PyObject *variables, const struct web_request *request)
{
    const struct span path = request->parts[WEB_PATH], query = request->parts[WEB_QUERY];
    const struct span script_name = request->parts[WEB_SCRIPT_NAME];
    const struct span path_info = without_prefix(site_unescape(&scratch, path), script_name);

    if (!put(variables, keys[KEY_PATH_INFO], string_of_scratch(path_info)) ||
        !put(variables, keys[KEY_QUERY_STRING], string_of(query)) ||
        !put_shared(variables, KEY_SCRIPT_NAME, script_name))
        return false;

    PyObject *uri = uri_of(path, query);
    const bool done = uri != NULL && PyDict_SetItem(variables, keys[KEY_RAW_URI], uri) == 0 &&
                      PyDict_SetItem(variables, keys[KEY_REQUEST_URI], uri) == 0;
    Py_XDECREF(uri);
    return done;
}

/* Not interned: clients choose these, and some Pythons never free an interned string. */
static PyObject *make_header_key(struct span name)
{
    buf_clear(&scratch);
    if (!span_is(name, "content-type") && !span_is(name, "content-length"))
        buf_append(&scratch, "HTTP_", strlen("HTTP_"));
    for (size_t i = 0; i < name.size; i++) {
        char letter = name.data[i];

        if (letter == '-')
            letter = '_';
        else if (letter >= 'a' && letter <= 'z')
            letter = (char)(letter - 'a' + 'A');
        buf_append(&scratch, &letter, 1);
    }
    return string_of_scratch(buf_span(&scratch));
}

static PyObject *header_key(struct span name)
{
    size_t hash = 0;

    for (size_t i = 0; i < name.size; i++)
        hash = hash * 31 + (unsigned char)name.data[i];

    struct kept *kept = &header_keys[hash % HEADER_PLACES];
    if (is_kept(kept, name)) {
        Py_INCREF(kept->string);
        return kept->string;
    }

    PyObject *key = make_header_key(name);
    if (key != NULL)
        keep(kept, name, key);
    return key;
}

static bool put_header(PyObject *variables, struct span name, struct span text)
{
    PyObject *key = header_key(name);
    PyObject *value = key != NULL ? string_of(text) : NULL;
    PyObject *earlier = value != NULL ? PyDict_GetItem(variables, key) : NULL;

    if (earlier != NULL) {
        PyObject *later = value;

        value = PyUnicode_FromFormat(span_is(name, "cookie") ? "%U; %U" : "%U,%U", earlier, later);
        Py_DECREF(later);
    }

    const bool done = put(variables, key, value);
    Py_XDECREF(key);
    return done;
}

/* The gateway has dropped each name with an underscore, so no two names share a key. */
static bool put_headers(PyObject *variables, struct span fields)
{
    struct span name, value;

    while (web_next_field(&fields, &name, &value))
        if (!put_header(variables, name, value))
            return false;
    return true;
}

PyObject *environ_create(const struct web_request *request, PyObject *input)
{
    const char *protocol = (request->flags & WEB_HTTP_1_0) != 0 ? "HTTP/1.0" : "HTTP/1.1";
    const char *scheme = (request->flags & WEB_SECURE) != 0 ? "https" : "http";
    PyObject *variables = PyDict_Copy(base);

    if (variables != NULL &&
        !(PyDict_SetItem(variables, keys[KEY_INPUT], input) == 0 &&
          put_shared(variables, KEY_REQUEST_METHOD, request->parts[WEB_METHOD]) &&
          put_shared(variables, KEY_SERVER_PROTOCOL, span_of(protocol)) &&
          put_shared(variables, KEY_URL_SCHEME, span_of(scheme)) &&
          put_addresses(variables, request) && put_target(variables, request) &&
          put_headers(variables, request->parts[WEB_FIELDS])))
        Py_CLEAR(variables);
    return variables;
}
