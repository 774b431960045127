/* config.h: the settings of one server, from its file and its flags. Loading checks everything
 * that can be checked without running users' code, and fills in every default. Paths are full. A
 * `where` is "FILE:LINE", or the flag, for messages. */
#ifndef MW_CONFIG_CONFIG_H
#define MW_CONFIG_CONFIG_H

#include <stdint.h>
#include <sys/types.h>

#include "base/log.h"
#include "wire/endpoint.h"

enum {
    CONFIG_WORKERS_MAX = 1024, /* in one pool */
    CONFIG_KEY_BYTES = 32,
};

#define CONFIG_NO_GROUP ((gid_t)-1)
#define CONFIG_SERVICE_PREFIX "mwpool." /* of the names of services' pools */

/* A NULL follows the last item, unless there are none. */
struct strings {
    char **items;
    size_t count;
};

enum config_auth {
    AUTH_NONE,
    AUTH_CURVE,
    AUTH_TOKEN,
};

/* What only a nats:// listener has. */
struct config_nats {
    struct strings servers; /* URLs */
    struct strings events;  /* globs */
    char *user;
    char *password_file;
    char *token_file;
    char *credentials_file;
    char *nkey;
    char *nkey_file;
    bool tls;
    char *tls_ca;
    char *tls_certificate;
    char *tls_key;
    int64_t job_lease_ns;
    int64_t job_keep_ns;
    uint32_t job_replicas;
};

/* What only a listener with `web` has. */
struct config_site {
    uint64_t max_spool;
    uint64_t max_head;
    uint64_t max_websocket_message;
    int64_t keep_alive_ns; /* 0 closes each connection after one reply */
    struct span trusted;   /* for each network, an IPv6 or mapped address and a byte of prefix */
    char *script_name;     /* empty, or a path with no slash at its end */
    char *access_log;      /* a path, "-" or NULL */
    char *linked_path;     /* of a socket file: through any release link, as its `path` is not */
    bool dual_stack;       /* its IPv6 socket takes IPv4 too */
};

struct config_listener {
    char *where;
    char *name; /* the endpoint as text, with a full path; no two listeners share one */
    struct endpoint endpoint;
    bool has_mode;
    mode_t mode;
    gid_t group;          /* or CONFIG_NO_GROUP */
    struct strings allow; /* globs; none if there is no list */
    bool text_errors;
    bool tracebacks;
    bool has_auth; /* an activated socket that turns out not to be local needs it */
    uint8_t auth;  /* an enum config_auth */
    uint8_t secret_key[CONFIG_KEY_BYTES];
    struct span client_keys; /* CONFIG_KEY_BYTES each */
    char *opaque;            /* a method, or NULL */
    struct span error_reply; /* the file's bytes */
    struct strings tokens;
    const char *tls_certificate; /* PEM text, or NULL */
    const char *tls_key;
    uint64_t max_body;
    char *web; /* the pool whose application it serves, or NULL */
    struct config_site site;
    struct config_nats nats;
    uint32_t service_number; /* of its gateway or bridge, for as long as it is open; or 0 */
};

/* What is set here wins over what the method's code declares. */
struct config_method {
    char *where;
    char *name;
    int64_t timeout_ns;
    int64_t stall_timeout_ns;
    int64_t kill_on_cancel_ns;
    uint32_t max_in_flight;
    uint32_t batch;
    int64_t batch_wait_ns;
    double rate;
    bool idempotent;
    bool allow_options;
    bool has_timeout;
    bool has_stall_timeout;
    bool has_kill_on_cancel;
    bool has_max_in_flight;
    bool has_batch;
    bool has_batch_wait;
    bool has_rate;
    bool has_idempotent;
};

struct worker_range {
    uint32_t min;
    uint32_t max;
};

/* The program that each worker keeps running. Both lists are empty if there is none. */
struct config_stdio {
    struct strings command; /* its words */
    struct strings methods;
};

enum config_interface {
    INTERFACE_AUTO,
    INTERFACE_WSGI,
    INTERFACE_ASGI,
};

struct config_pool {
    char *where;
    char *name; /* at most 63 of A-Z a-z 0-9 _ . - */

    struct strings modules; /* for paths_module; has "exec" and "stdio" if they are needed */
    struct strings exec;    /* METHOD=COMMAND; the method has no "=" */
    char *python;           /* MODULE[:APP], /full/path.py[:APP] or NULL */
    char *web;              /* in place of `python`, a web application: the same forms */
    char *interpreter;      /* set with either: a full path, or a name to find on $PATH */
    struct strings serve;   /* globs; at least one */
    struct strings env;     /* NAME=VALUE */
    char *directory;        /* NULL only for an executor, which stays where it was started */
    struct span config;     /* one encoded value; nil if there is none */
    struct config_stdio stdio;
    bool preload;
    bool has_preload; /* if not, code that declares a shared resource is preloaded all the same */
    uint32_t spares;
    bool has_spares; /* if not, the number depends on the code */
    bool strict_fork;
    bool private_tmp;
    uint32_t threads;
    uint8_t interface; /* an enum config_interface */

    /* An executor's interpreter, with its flags; none for any other pool. */
    struct strings executor;

    bool service;         /* the server's own: it may call any method and serve reserved ones */
    bool reads_files;     /* a service's: every reload is news to it, whatever its `config` */
    const char *listener; /* the name of the listener that the service serves, or NULL */

    struct worker_range workers;
    int64_t timeout_ns;
    int64_t boot_timeout_ns;
    int64_t close_timeout_ns;
    uint32_t concurrency;
    uint32_t queue_limit;
    uint64_t queue_bytes;
    int64_t queue_timeout_ns;
    uint32_t retries;
    uint32_t quarantine_after;
    int64_t quarantine_for_ns;
    uint32_t max_requests;
    uint32_t max_requests_jitter;
    bool has_max_requests_jitter;
    uint64_t max_memory;
    uint64_t kill_memory;

    struct config_method *methods;
    size_t method_count;
};

struct config_user {
    char *name; /* NULL if privileges are kept */
    char *home;
    uid_t uid;
    gid_t gid;
    gid_t group; /* as it was set; `gid` is then the same */
    bool has_group;
};

struct config_jobs {
    int64_t keep_ns;
    uint64_t max_size;
    struct strings events; /* globs */
};

struct config {
    struct msgpack_zone *memory; /* all that it points to, but the listeners and the services */
    char *state_dir;             /* it may not exist yet; NULL for an executor */
    bool has_site_folder;        /* `state_dir` was chosen by site_folders.c */
    char *site_project;          /* then, at the start, what SITE_FOLDER_PROJECT leads to */
    char *site_start;            /* and SITE_FOLDER_START */
    struct config_user user;
    int64_t shutdown_timeout_ns;
    bool has_shutdown_timeout; /* if not, each request that has started gets its own timeout */
    int64_t send_timeout_ns;
    int64_t router_timeout_ns;
    uint64_t max_message;
    uint64_t router_memory;
    struct log_style log_style;
    bool access_log;
    struct config_jobs jobs;

    struct config_listener *listeners; /* the control socket is not among them */
    size_t listener_count;
    struct config_pool *pools; /* at least one */
    size_t pool_count;
    struct config_pool *services;
    size_t service_count;

    /* No number is given out twice, since the service of a removed listener may still drain. */
    uint32_t last_gateway, last_bridge;

    /* Changes that a reload has read, and has left out. */
    struct {
        bool state_dir, user, listen;
    } needs_restart;
};

/* One flag of `serve`: `name` is "listen", "workers", "timeout", "module", "python", "exec",
 * "stdio", "state-dir" or "set". */
struct config_flag {
    const char *name;
    const char *value;
};

/* What a flag or a variable of `mwpool web` comes to: a setting of the server, of the site's pool
 * or of each of its listeners. Each "endpoint" is a listener, and each "env" is NAME=VALUE. */
struct config_web_flag {
    const char *origin; /* for messages */
    const char *setting;
    const char *value;
    bool of_listener;
    bool is_default; /* it gives way to the file, and to other flags */
};

/* What `mwpool web` adds to the flags of `serve`. */
struct config_web {
    const char *application;            /* NULL if the file names it */
    const char *name;                   /* for its state folder, or NULL */
    const char *folder, *linked_folder; /* as the source's, but after --chdir */
    const struct config_web_flag *flags;
    size_t flag_count;
    struct strings activated; /* the names of the sockets from systemd, from descriptor 3 on */
};

/* Where the settings come from. A reload loads the same source again. */
struct config_source {
    const char *file;   /* or NULL */
    const char *folder; /* the working directory at start, to which `file` and flags are relative */
    const struct config_flag *flags;
    size_t flag_count;
    const char *linked_folder; /* `folder` as the shell names it, with its links; or NULL */

    const struct config_web *web; /* or NULL */

    /* For an executor's server: its interpreter, with the flags. */
    const struct strings *executor;

    /* For a reload. The result has its state folder and its user. */
    const struct config *running;
};

/* Where to look for the file and the code. A reload follows a link that a deploy has switched. */
const char *config_source_folder(const struct config_source *source);

/* NULL on failure, with one line appended to `why`, which holds users' text unescaped. */
struct config *config_load(const struct config_source *source, struct buf *why);
void config_destroy(struct config **configp);

/* These return NULL if there is none. */
struct config_listener *config_find_listener(const struct config *config, const char *name);
const struct config_pool *config_find_pool(const struct config *config, const char *name);
const struct config_pool *config_find_service(const struct config *config, const char *name);
const struct config_method *config_find_method(const struct config_pool *pool, const char *name);

/* The Python that it loads, whether by `python` or by `web`; or NULL. */
const char *config_pool_code(const struct config_pool *pool);

/* The size of the module or the file with which such code starts. A folder's name may have a colon,
 * and a factory's arguments anything. */
size_t config_source_size(const char *code);

const char *config_interface_name(const struct config_pool *pool);

bool config_has_site(const struct config *config);
bool config_is_command(const struct config_pool *pool, const char *method);
bool config_listener_has_gateway(const struct config_listener *listener);
bool config_listener_has_service(const struct config_listener *listener); /* a gateway or bridge */
bool config_listener_is_zeromq(const struct config_listener *listener);

/* Whether a variable names the state folder. */
bool config_state_dir_is_named(void);

/* The state folder where no setting names one: $MWPOOL_STATE_DIR, else $STATE_DIRECTORY, else
 * `mwpool` in the XDG state folder. NULL if the user has no home. The caller frees it. */
char *config_default_state_dir(void);
char *config_usual_state_dir(void); /* the last of those */

#endif
