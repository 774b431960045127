/* settings.c: every setting: its name, type, place, default, description and bounds. After a
 * change here, `make reference` brings docs/configuration.md up to date. */
#include "config/settings.h"

#define TIME_LIMIT .least = "1ms", .most = "365d"
#define MEMORY_LIMIT .least = "1M", .most = "16T"

#define AT(member) offsetof(struct config, member)
static const struct setting server_settings[] = {
    {"state_dir", &type_path, AT(state_dir), NULL,
     "The folder for the control socket, incidents and jobs. See below for the default."},
    {"user", &type_user, AT(user), NULL,
     "Run as this user, by name or number, once the listeners are bound."},
    {"user_group", &type_group, AT(user.group), NULL,
     "Run with this group in place of the user's own, by name or number.",
     .mark_offset = AT(user.has_group)},
    {"shutdown_timeout", &type_duration, AT(shutdown_timeout_ns), NULL,
     "How long a stop waits for work that has started. Default: each request's own `timeout`, "
     "but 30s for an idempotent job. It also limits a site's open replies at a reload.",
     .least = "0", .most = "365d", .mark_offset = AT(has_shutdown_timeout)},
    {"max_message", &type_size, AT(max_message), "64M", "The largest request or answer.",
     .least = "256", .most = "1G"},
    {"send_timeout", &type_duration, AT(send_timeout_ns), "60s",
     "A client that reads nothing, or leaves a message unfinished, for this long is cut off.",
     TIME_LIMIT},
    {"router_memory", &type_size, AT(router_memory), "2G", "Past this the router is replaced.",
     MEMORY_LIMIT},
    {"router_timeout", &type_duration, AT(router_timeout_ns), "5s",
     "A router that holds its loop for this long is replaced.", .least = "50ms", .most = "365d"},
    {"log_format", &type_log_format, AT(log_style.json), "text", "The form of the log's lines."},
    {"log_level", &type_log_level, AT(log_style.level), "info", "The least that is logged."},
    {"access_log", &type_bool, AT(access_log), "false", "Log a line for every answer."},
    {"jobs", &type_jobs, AT(jobs), NULL, "The job store's settings."},
    {"listen", &type_listeners, 0, NULL,
     "Where to listen, besides the control socket: each an endpoint, or a listener's settings."},
    {"pools", &type_pools, 0, NULL, "Each pool's name and settings. Default: one, `default`."},
};
#undef AT

#define AT(member) offsetof(struct config_listener, member)
static const struct setting listener_settings[] = {
    {"endpoint", &type_endpoint, AT(endpoint), NULL,
     "`unix:PATH`, `tcp://HOST:PORT`, `zmq+ipc://PATH`, `zmq+tcp://HOST:PORT`, "
     "`http://HOST:PORT`, `nats://HOST:PORT/PREFIX`, `systemd:NAME`, or `fd://NUMBER` for an "
     "inherited socket."},
    {"mode", &type_mode, AT(mode), NULL,
     "The permissions of a socket file, such as `0660`. Default for a site: `0777`, or with "
     "`group` `0770`.",
     .mark_offset = AT(has_mode)},
    {"group", &type_group, AT(group), NULL, "The group of a socket file, by name or number."},
    {"allow", &type_globs, AT(allow), NULL,
     "The only methods served here. Default: all but the admin methods."},
    {"errors", &type_errors, AT(text_errors), "map",
     "With `text`, an error is the string `CODE: message`."},
    {"tracebacks", &type_bool, AT(tracebacks), "false",
     "For HTTP and NATS: send callers the tracebacks of errors, with their paths and source "
     "lines."},
    {"auth", &type_auth, AT(auth), NULL,
     "Required unless the endpoint is a socket file or loopback. `curve` is for ZeroMQ, "
     "`token` for HTTP.",
     .mark_offset = AT(has_auth)},
    {"key", &type_secret_key, AT(secret_key), NULL, "For `curve`: the server's secret key."},
    {"clients", &type_client_keys, AT(client_keys), NULL,
     "For `curve`: the public keys of the clients that may connect."},
    {"token_file", &type_tokens, AT(tokens), NULL,
     "For `token`: the bearer tokens that are accepted, one a line."},
    {"tls_certificate", &type_certificate, AT(tls_certificate), NULL,
     "For HTTP: serve only TLS, with this certificate and its chain, in PEM."},
    {"tls_key", &type_private_key, AT(tls_key), NULL, "That certificate's private key, in PEM."},
    {"max_body", &type_size, AT(max_body), NULL,
     "For HTTP: the largest request body. Default: 2G on a site; else 8M, and `max_message` limits "
     "it too.",
     .least = "1", .most = "16T"},
    {"web", &type_text, AT(web), NULL,
     "Be a [site](web.md): serve this pool's web application, and nothing else. For `http://`, "
     "`unix:`, `systemd:` and `fd://`."},
    {"max_spool", &type_size, AT(site.max_spool), "8G",
     "For a site: all the bodies and replies that this listener has on disk, together.",
     .least = "1", .most = "16T"},
    {"max_head", &type_size, AT(site.max_head), "64K",
     "For a site: the largest request line and headers, together.", .least = "1K", .most = "1M"},
    {"max_websocket_message", &type_size, AT(site.max_websocket_message), "16M",
     "For a site: the largest message that a client may send.", .least = "1", .most = "512M"},
    {"keep_alive", &type_duration, AT(site.keep_alive_ns), "75s",
     "For a site: how long a connection may wait for its next request.", TIME_LIMIT,
     .zero_is_off = true},
    {"forwarded_allow_ips", &type_networks, AT(site.trusted), "127.0.0.0/8,::1",
     "For a site: the proxies whose forwarded headers count, as addresses, networks or `*`. A "
     "Unix socket's clients always do."},
    {"script_name", &type_script_name, AT(site.script_name), NULL,
     "For a site: the path at which it is mounted. Default: `$SCRIPT_NAME`, from the pool's `env` "
     "or the server's."},
    {"access_log", &type_log_file, AT(site.access_log), NULL,
     "For a site: append a line for each request to this file, or with `-` to standard output."},
    {"nats", &type_nats, AT(nats), NULL, "For NATS: credentials, TLS, events and jobs; see below."},
    {"opaque", &type_method_name, AT(opaque), NULL,
     "Speak no RPC: each message is this method's one binary argument, and its result the reply."},
    {"error_reply", &type_reply_file, AT(error_reply), NULL,
     "For `opaque`: the reply that stands for any error, at most 64K. Default: no reply."},
};
#undef AT

#define AT(member) offsetof(struct config_nats, member)
static const struct setting nats_settings[] = {
    {"servers", &type_nats_servers, AT(servers), NULL,
     "Further servers of the same cluster, each `HOST:PORT`."},
    {"user", &type_text, AT(user), NULL, "The NATS user's name."},
    {"password_file", &type_file_name, AT(password_file), NULL, "Holds that user's password."},
    {"token_file", &type_file_name, AT(token_file), NULL, "Holds the NATS server's token."},
    {"credentials_file", &type_file_name, AT(credentials_file), NULL,
     "A `.creds` file, with a user's JWT and seed."},
    {"nkey", &type_text, AT(nkey), NULL, "A user's public NKey."},
    {"nkey_file", &type_file_name, AT(nkey_file), NULL, "Holds that NKey's seed."},
    {"tls", &type_bool, AT(tls), "false", "Insist on TLS, as each of the next three does too."},
    {"tls_ca", &type_file_name, AT(tls_ca), NULL,
     "The authorities that may vouch for the NATS server, in PEM. Default: the system's."},
    {"tls_certificate", &type_file_name, AT(tls_certificate), NULL,
     "The client certificate to show, in PEM."},
    {"tls_key", &type_file_name, AT(tls_key), NULL, "That certificate's private key, in PEM."},
    {"events", &type_globs, AT(events), NULL, "The events to publish. Default: none."},
    {"job_lease", &type_duration, AT(job_lease_ns), "30s",
     "A job whose server is silent for this long goes to another.", .least = "1s", .most = "1h"},
    {"job_keep", &type_duration, AT(job_keep_ns), "7d", "How long a job is kept once it has ended.",
     .least = "1s", .most = "3650d"},
    {"job_replicas", &type_count, AT(job_replicas), NULL,
     "Copies of each job, if this server creates the streams. Default: 3 in a cluster, else 1.",
     .least = "1", .most = "5"},
};
#undef AT

#define AT(member) offsetof(struct config_pool, member)
static const struct setting pool_settings[] = {
    {"modules", &type_modules, AT(modules), NULL,
     "`test`, `fault`, `http`, or `.so` files. Default: `test`, if no other code is named."},
    {"python", &type_python, AT(python), NULL, "`MODULE[:APP]` or `FILE.py[:APP]`."},
    {"web", &type_web, AT(web), NULL,
     "A [web application](web.md), for the listeners that name this pool: `MODULE[:NAME]` or "
     "`FILE.py[:NAME]`. NAME may be a factory, as in `create_app()`."},
    {"interface", &type_interface, AT(interface), "auto",
     "For `web`. With `auto`, it is told from the application."},
    {"threads", &type_count, AT(threads), "1",
     "For `web` with WSGI: the requests that each worker runs at once.", .least = "1",
     .most = "1024"},
    {"interpreter", &type_interpreter, AT(interpreter), NULL,
     "For `python` and `web`. Default: the Python that pip installed mwpool for, else the "
     "active virtual environment's, else `python3`."},
    {"exec", &type_commands, AT(exec), NULL, "Methods, each with the command that it runs."},
    {"stdio", &type_stdio, AT(stdio), NULL,
     "A [program](#a-warm-program) that each worker keeps running, and its methods."},
    {"serve", &type_globs, AT(serve), "*", "Which of the code's methods this pool takes."},
    {"env", &type_environment, AT(env), NULL, "Variables to add to the workers' environment."},
    {"directory", &type_folder, AT(directory), NULL,
     "The workers' working directory. Default: the file's folder, or for flags the current one."},
    {"config", &type_any, AT(config), "null", "Handed to the pool's code."},
    {"preload", &type_bool, AT(preload), NULL,
     "Load the code once, and fork the workers from that. Default: true for C modules and for "
     "Python that declares a shared resource, else false.",
     .mark_offset = AT(has_preload)},
    {"spares", &type_count, AT(spares), NULL,
     "Processes that have loaded the code and wait to replace a worker. Default: 1 without "
     "`preload`, unless a booted worker holds over 512M or memory is short; else 0.",
     .least = "0", .most = "64", .mark_offset = AT(has_spares)},
    {"strict_fork", &type_bool, AT(strict_fork), "true",
     "With `preload`: fail the boot if loading leaves a thread, or an undeclared socket, pipe or "
     "writable file."},
    {"private_tmp", &type_bool, AT(private_tmp), "false",
     "Give each worker a `$TMPDIR` of its own, which is removed when it goes."},
    {"workers", &type_workers, AT(workers), NULL,
     "How many, up to 1024; a range grows with load. Default: the usable CPUs, at least 2."},
    {"timeout", &type_duration, AT(timeout_ns), "30s", "The limit on one attempt, from its start.",
     TIME_LIMIT},
    {"boot_timeout", &type_duration, AT(boot_timeout_ns), "60s",
     "The limit on loading the code, and on starting a worker.", TIME_LIMIT},
    {"close_timeout", &type_duration, AT(close_timeout_ns), "5s",
     "The limit on closing a resource, and on letting go of a request that has timed out.",
     TIME_LIMIT},
    {"concurrency", &type_count, AT(concurrency), "100",
     "Deferred requests per worker. For `web` the default is 1000, and WSGI goes by `threads`.",
     .least = "1", .most = "1000000"},
    {"queue_limit", &type_count, AT(queue_limit), "10000",
     "Requests that may wait; further ones are `overloaded`.", .least = "1", .most = "100000000"},
    {"queue_bytes", &type_size, AT(queue_bytes), "256M", "The same limit, in bytes.", .least = "1K",
     .most = "1T"},
    {"queue_timeout", &type_duration, AT(queue_timeout_ns), "60s",
     "A request that waits this long is `overloaded`.", TIME_LIMIT},
    {"retries", &type_count, AT(retries), "1",
     "Further attempts at an idempotent method whose worker was lost.", .least = "0",
     .most = "100"},
    {"quarantine_after", &type_count, AT(quarantine_after), "3",
     "Refuse a method and its parameters once they have killed this many workers. For `web` the "
     "default is 0.",
     .least = "1", .most = "1000000", .zero_is_off = true},
    {"quarantine_for", &type_duration, AT(quarantine_for_ns), "60s", "How long they are refused.",
     TIME_LIMIT},
    {"max_requests", &type_count, AT(max_requests), "0",
     "Recycle a worker after about this many requests.", .least = "1", .most = "1000000000",
     .zero_is_off = true},
    {"max_requests_jitter", &type_count, AT(max_requests_jitter), NULL,
     "Each worker adds up to so many to `max_requests`, at random. Default: a tenth of it.",
     .least = "0", .most = "1000000000", .mark_offset = AT(has_max_requests_jitter)},
    {"max_memory", &type_size, AT(max_memory), "0",
     "Recycle a worker whose private memory, less what loading took, passes this, after its "
     "request.",
     MEMORY_LIMIT, .zero_is_off = true},
    {"kill_memory", &type_size, AT(kill_memory), "0",
     "Kill a worker that passes this, by the same measure, during its request.", MEMORY_LIMIT,
     .zero_is_off = true},
    {"methods", &type_methods, 0, NULL, "Methods by name, each with its own settings."},
};
#undef AT

#define AT(member) offsetof(struct config_method, member)
static const struct setting method_settings[] = {
    {"timeout", &type_duration, AT(timeout_ns), NULL, "Replaces the pool's.", TIME_LIMIT,
     .mark_offset = AT(has_timeout)},
    {"stall_timeout", &type_duration, AT(stall_timeout_ns), NULL,
     "The longest gap between the handler's progress reports.", TIME_LIMIT, .zero_is_off = true,
     .mark_offset = AT(has_stall_timeout)},
    {"kill_on_cancel", &type_duration, AT(kill_on_cancel_ns), NULL,
     "Kill a worker that still runs a request this long after it was cancelled.", TIME_LIMIT,
     .zero_is_off = true, .mark_offset = AT(has_kill_on_cancel)},
    {"idempotent", &type_bool, AT(idempotent), NULL, "It is safe to run again.",
     .mark_offset = AT(has_idempotent)},
    {"max_in_flight", &type_count, AT(max_in_flight), NULL,
     "How many may run at once in the whole pool.", .least = "1", .most = "1000000",
     .zero_is_off = true, .mark_offset = AT(has_max_in_flight)},
    {"rate", &type_rate, AT(rate), NULL, "How many may start in a second in the whole pool.",
     .least = "0.00001", .most = "10000000", .zero_is_off = true, .mark_offset = AT(has_rate)},
    {"batch", &type_count, AT(batch), NULL,
     "The handler takes a list of up to so many callers' arguments.", .least = "1", .most = "10000",
     .mark_offset = AT(has_batch)},
    {"batch_wait", &type_duration, AT(batch_wait_ns), NULL,
     "How long a call may wait for its batch to fill.", .least = "0", .most = "60s",
     .mark_offset = AT(has_batch_wait)},
    {"allow_options", &type_bool, AT(allow_options), "false",
     "For a command: callers may give it arguments that start with a dash."},
};
#undef AT

#define AT(member) offsetof(struct config_stdio, member)
static const struct setting stdio_settings[] = {
    {"command", &type_command, AT(command), NULL,
     "The program and its arguments. No shell is involved."},
    {"methods", &type_method_names, AT(methods), NULL, "The methods that it answers."},
};
#undef AT

#define AT(member) offsetof(struct config_jobs, member)
static const struct setting jobs_settings[] = {
    {"keep", &type_duration, AT(keep_ns), "7d",
     "How long events, and jobs that have ended, are kept.", .least = "1s", .most = "3650d"},
    {"max_size", &type_size, AT(max_size), "1G", "Past this the oldest of them are dropped sooner.",
     .least = "256K", .most = "16T"},
    {"events", &type_tag_globs, AT(events), NULL, "The tags of the events to keep. Default: none."},
};
#undef AT

const struct section section_server = {"server", server_settings, COUNT_OF(server_settings),
                                       "at the top of the file, not indented"};
const struct section section_pool = {"pool", pool_settings, COUNT_OF(pool_settings),
                                     "under pools: NAME:"};
const struct section section_listener = {"listener", listener_settings, COUNT_OF(listener_settings),
                                         "in an item of listen:"};
const struct section section_nats = {"NATS listener", nats_settings, COUNT_OF(nats_settings),
                                     "under nats: in an item of listen:"};
const struct section section_method = {"method", method_settings, COUNT_OF(method_settings),
                                       "under pools: NAME: methods: METHOD:"};
const struct section section_stdio = {"warm program", stdio_settings, COUNT_OF(stdio_settings),
                                      "under pools: NAME: stdio:"};
const struct section section_jobs = {"job store", jobs_settings, COUNT_OF(jobs_settings),
                                     "under jobs:"};

const struct section *const sections[] = {
    &section_server, &section_pool,  &section_listener, &section_nats,
    &section_method, &section_stdio, &section_jobs,     NULL};
