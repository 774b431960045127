/* notes.c: a module with resources. Each worker has its own SQLite connection, and its own ZeroMQ
 * socket on which it pushes the text of each new note. Neither library survives a fork.
 *
 *     cc -shared -fPIC -g -Iinclude -o contrib/examples/notes.so contrib/examples/notes.c \
 *         -lsqlite3 -lzmq
 *     mwpool serve -c contrib/examples/notes.yaml &
 *     mwpool call notes.add "buy milk"
 *     mwpool call notes.get 1 */
#include <errno.h>
#include <mwpool/worker.h>
#include <sqlite3.h>
#include <stdio.h>
#include <zmq.h>

enum {
    SETTING_SIZE = 1024,
    BUSY_TIMEOUT_MS = 2000,
    LINGER_MS = 200, /* the default is for ever, which hangs the close when the peer is down */
};

static bool read_config(const char *key, char text[SETTING_SIZE])
{
    msgpack_object value = mw_member(mw_setting("config"), key);

    if (value.type != MSGPACK_OBJECT_STR || value.via.str.size >= SETTING_SIZE) {
        mw_boot_error("the pool's config needs a string \"%s\"", key);
        return false;
    }
    (void)snprintf(text, SETTING_SIZE, "%.*s", (int)value.via.str.size, value.via.str.ptr);
    return true;
}

static void *open_database(void *context)
{
    static const char schema[] = "CREATE TABLE IF NOT EXISTS notes (id INTEGER PRIMARY KEY, text)";
    char path[SETTING_SIZE];
    sqlite3 *database;

    (void)context;
    if (!read_config("database", path))
        return NULL;
    if (sqlite3_open(path, &database) == SQLITE_OK &&
        sqlite3_busy_timeout(database, BUSY_TIMEOUT_MS) == SQLITE_OK &&
        sqlite3_exec(database, schema, NULL, NULL, NULL) == SQLITE_OK)
        return database;
    mw_boot_error("%s: %s", path, sqlite3_errmsg(database));
    sqlite3_close(database);
    return NULL;
}

static void close_database(void *database, void *context)
{
    (void)context;
    sqlite3_close(database);
}

static void *open_zeromq(void *context)
{
    (void)context;
    return zmq_ctx_new();
}

static void close_zeromq(void *zeromq, void *context)
{
    (void)context;
    while (zmq_ctx_term(zeromq) != 0 && zmq_errno() == EINTR) {
    }
}

static void *open_feed(void *context)
{
    const int linger_ms = LINGER_MS;
    char endpoint[SETTING_SIZE];

    (void)context;
    if (!read_config("feed", endpoint))
        return NULL;

    void *feed = zmq_socket(mw_resource("zeromq"), ZMQ_PUSH);
    if (feed != NULL && zmq_setsockopt(feed, ZMQ_LINGER, &linger_ms, sizeof(linger_ms)) == 0 &&
        zmq_connect(feed, endpoint) == 0)
        return feed;
    mw_boot_error("%s: %s", endpoint, zmq_strerror(zmq_errno()));
    zmq_close(feed);
    return NULL;
}

static void close_feed(void *feed, void *context)
{
    (void)context;
    zmq_close(feed);
}

static void add(struct mw_request *request)
{
    sqlite3 *database = mw_resource("database");
    sqlite3_stmt *insert = NULL;
    const char *text;

    if (!MW_ARGS(request, MW_ARG(text)))
        return;
    if (sqlite3_prepare_v2(database, "INSERT INTO notes (text) VALUES (?)", -1, &insert, NULL) !=
            SQLITE_OK ||
        sqlite3_bind_text(insert, 1, text, -1, SQLITE_STATIC) != SQLITE_OK ||
        sqlite3_step(insert) != SQLITE_DONE) {
        mw_fail(request, "database", "%s", sqlite3_errmsg(database));
    } else {
        int64_t id = sqlite3_last_insert_rowid(database);

        if (zmq_send(mw_resource("feed"), text, strlen(text), ZMQ_DONTWAIT) < 0)
            mw_log(request, MW_LOG_WARNING, "the feed missed a note: %s",
                   zmq_strerror(zmq_errno()));
        mw_fire("notes/added", MW_MAP({mw_text("id"), mw_int(id)}));
        mw_return(request, mw_int(id));
    }
    sqlite3_finalize(insert);
}

static void get(struct mw_request *request)
{
    sqlite3 *database = mw_resource("database");
    sqlite3_stmt *query = NULL;
    int64_t id;

    if (!MW_ARGS(request, MW_ARG(id)))
        return;

    int status =
        sqlite3_prepare_v2(database, "SELECT text FROM notes WHERE id = ?", -1, &query, NULL);
    if (status == SQLITE_OK)
        status = sqlite3_bind_int64(query, 1, id);
    if (status == SQLITE_OK)
        status = sqlite3_step(query);
    if (status == SQLITE_ROW)
        mw_return(request, mw_text((const char *)sqlite3_column_text(query, 0)));
    else if (status == SQLITE_DONE)
        MW_FAIL(request, .type = "no_note", .message = "there is no such note", .data = mw_int(id));
    else
        mw_fail(request, "database", "%s", sqlite3_errmsg(database));
    sqlite3_finalize(query);
}

static const struct mw_method methods[] = {
    {"notes.add", add, "Stores a text, and answers its id."},
    {"notes.get", get, "Answers the text that has an id.", .idempotent = true},
    {NULL},
};

/* They close in reverse, so the socket goes before the context that waits for it. */
static const struct mw_resource resources[] = {
    {"database", open_database, close_database},
    {"zeromq", open_zeromq, close_zeromq},
    {"feed", open_feed, close_feed},
    {NULL},
};

MW_MODULE(.methods = methods, .resources = resources);
