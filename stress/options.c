/* options.c: read the command line. */
#include "options.h"

#include <getopt.h>
#include <math.h>
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/text.h"
#include "base/units.h"
#include "build_config.h"
#include "scenario.h"
#include "wire/message.h"
#include "wire/read.h"

static const struct scenario *const scenarios[] = {
    &scenario_chaos,   &scenario_nested,   &scenario_fork,  &scenario_shutdown,
    &scenario_reload,  &scenario_overload, &scenario_jobs,  &scenario_isolation,
    &scenario_streams, &scenario_batches,  &scenario_pipes, &scenario_web,
};

static const struct option flags[] = {
    {"scenario", required_argument, NULL, 's'},
    {"seed", required_argument, NULL, 'e'},
    {"duration", required_argument, NULL, 'd'},
    {"requests", required_argument, NULL, 'n'},
    {"workers", required_argument, NULL, 'w'},
    {"connections", required_argument, NULL, 'c'},
    {"concurrency", required_argument, NULL, 'k'},
    {"timeout", required_argument, NULL, 't'},
    {"server", required_argument, NULL, 'S'},
    {"report", required_argument, NULL, 'o'},
    {"json", no_argument, NULL, 'j'},
    {"connect", required_argument, NULL, 'C'},
    {"method", required_argument, NULL, 'm'},
    {"params", required_argument, NULL, 'p'},
    {"rate", required_argument, NULL, 'r'},
    {"key", required_argument, NULL, 'K'},
    {"server-key", required_argument, NULL, 'P'},
    {"help", no_argument, NULL, 'h'},
    {"version", no_argument, NULL, 'V'},
    {NULL},
};

static void print_help(void)
{
    puts("Usage: mwpool-stress [--scenario NAME] [OPTION]...\n"
         "       mwpool-stress --connect ENDPOINT --method METHOD [OPTION]...\n"
         "Starts a pool, mistreats it, and checks that every request gets exactly one answer.\n"
         "With --connect it only loads a pool of yours, and measures it.\n\n"
         "Scenarios:");
    for (size_t i = 0; i < COUNT_OF(scenarios); i++)
        printf("  %-18s %s\n", scenarios[i]->name, scenarios[i]->summary);
    puts("\nOptions:\n"
         "  --duration D       how long to send (8s, unless --requests is given)\n"
         "  --requests N       how many requests to send\n"
         "  --connections N    how many connections to use (8)\n"
         "  --concurrency N    requests in flight over all of them (128, or one for each)\n"
         "  --timeout D        the pool's timeout (3s); with --connect, each call's (30s)\n"
         "  --report FILE      also write the figures as one HTML page\n"
         "  --json             print the figures as JSON\n"
         "For a scenario:\n"
         "  --seed N           repeat an earlier run's choices\n"
         "  --workers N        the size of the pool (8)\n"
         "  --server PROGRAM   the mwpool to test\n"
         "With --connect:\n"
         "  --params JSON      an array or an object of arguments\n"
         "  --rate N           send N a second, however slowly the answers come\n"
         "  --key FILE         for CURVE: this client's secret key\n"
         "  --server-key FILE  for CURVE: the server's public key\n\n"
         "Exit status: 0 passed, 1 failed, 2 usage, 3 no server.");
}

PRINTF_LIKE(1, 2) static _Noreturn void refuse(const char *format, ...)
{
    struct buf plain = {0}, safe = {0};
    va_list args;

    va_start(args, format);
    buf_vprintf(&plain, format, args);
    va_end(args);
    text_escape(&safe, buf_span(&plain));
    fprintf(stderr, "mwpool-stress: %s\nSee 'mwpool-stress --help'.\n", buf_text(&safe));
    buf_release(&plain);
    buf_release(&safe);
    exit(STATUS_USAGE);
}

static uint32_t parse_count(const char *flag, uint32_t least, uint32_t most)
{
    uint32_t count = 0;

    if (units_parse_count(optarg, &count) != NULL || count < least || count > most)
        refuse("--%s takes a whole number from %u to %u, not '%s'", flag, least, most, optarg);
    return count;
}

static int64_t parse_duration(const char *flag)
{
    int64_t span_ns = 0;

    if (units_parse_duration(optarg, &span_ns) != NULL || span_ns < MILLISECOND ||
        span_ns > 30 * 86400 * SECOND)
        refuse("--%s takes a duration from 1ms to 30d, such as 10s, not '%s'", flag, optarg);
    return span_ns;
}

static double parse_rate(void)
{
    char *end;
    const double rate = strtod(optarg, &end);

    if (*end != '\0' || !(rate >= 0.001 && rate <= 1e8))
        refuse("--rate takes a number from 0.001 to 100000000, not '%s'", optarg);
    return rate;
}

static const struct scenario *parse_scenario(void)
{
    for (size_t i = 0; i < COUNT_OF(scenarios); i++) {
        if (strcasecmp(optarg, scenarios[i]->name) == 0)
            return scenarios[i];
    }
    refuse("there is no scenario '%s'", optarg);
}

static void parse_params(struct options *options)
{
    struct mw_json_error error;
    uint32_t count;

    free((void *)options->params.data);
    options->params.data =
        mw_json_to_msgpack(optarg, strlen(optarg), &options->params.size, &error);
    if (options->params.data == NULL)
        refuse("--params is not JSON: %s", error.message);

    struct span rest = options->params;
    if (!read_array(&rest, &count) && !read_map(&rest, &count))
        refuse("--params takes an array or an object, such as '[%s]'", optarg);
}

static void take_flag(struct options *options, int flag, const char *name)
{
    /* clang-format off */
    switch (flag) {
    case 's': options->scenario = parse_scenario(); break;
    case 'e': options->seed = parse_count(name, 0, UINT32_MAX); break;
    case 'd': options->duration_ns = parse_duration(name); break;
    case 'n': options->requests = parse_count(name, 1, UINT32_MAX); break;
    case 'w': options->workers = parse_count(name, 1, 1024); break;
    case 'c': options->connections = parse_count(name, 1, IN_FLIGHT_MAX); break;
    case 'k': options->concurrency = parse_count(name, 1, IN_FLIGHT_MAX); break;
    case 't': options->timeout_ns = parse_duration(name); break;
    case 'S': options->server = optarg; break;
    case 'o': options->report = optarg; break;
    case 'j': options->json = true; break;
    case 'C': options->connect = optarg; break;
    case 'm': options->method = optarg; break;
    case 'p': parse_params(options); break;
    case 'r': options->rate = parse_rate(); break;
    case 'K': options->key_path = optarg; break;
    case 'P': options->server_key_path = optarg; break;
    case 'h': print_help(); exit(STATUS_PASSED);
    default: puts("mwpool-stress " PACKAGE_VERSION); exit(STATUS_PASSED);
    }
    /* clang-format on */
}

static void settle_target(struct options *options)
{
    struct endpoint_text why;

    if (options->scenario != NULL || options->workers != 0 || options->server != NULL)
        refuse("--scenario, --workers and --server do not go with --connect: faults are injected "
               "only into a pool that mwpool-stress has started");
    if (options->method == NULL)
        refuse("--connect needs --method");
    if (options->method[0] == '\0' || strlen(options->method) > METHOD_NAME_MAX ||
        !text_is_utf8(span_of(options->method)))
        refuse("--method takes 1 to %d bytes of UTF-8", METHOD_NAME_MAX);
    if (!endpoint_parse(options->connect, NULL, &options->endpoint, &why))
        refuse("%s", why.text);
    if (options->endpoint.kind > ENDPOINT_ZMQ_TCP)
        refuse("--connect takes a stream or a ZeroMQ endpoint, not '%s'", options->connect);
    options->scenario = &scenario_capacity;
}

static void read_keys(struct options *options)
{
    struct buf why = {0};

    if ((options->key_path == NULL) != (options->server_key_path == NULL))
        refuse("CURVE needs both --key and --server-key");
    if (options->key_path == NULL)
        return;
    if (options->connect == NULL || !endpoint_is_zmq(&options->endpoint))
        refuse("--key and --server-key need --connect with a ZeroMQ endpoint");
    if (!keys_read_client(options->key_path, options->server_key_path, &options->keys, &why))
        refuse("%s", buf_text(&why));
}

static void settle(struct options *options)
{
    if (options->connect != NULL)
        settle_target(options);
    else if (options->method != NULL || options->params.data != NULL || options->rate > 0)
        refuse("--method, --params and --rate need --connect");
    read_keys(options);
    if (options->scenario == NULL)
        options->scenario = &scenario_chaos;
    if (options->duration_ns == 0 && options->requests == 0)
        options->duration_ns = 8 * SECOND;
    if (options->timeout_ns == 0)
        options->timeout_ns = (options->connect != NULL ? 30 : 3) * SECOND;
    if (options->workers == 0)
        options->workers = 8;
    if (options->connections == 0 && options->concurrency == 0) {
        options->connections = options->scenario->connections;
        options->concurrency = options->scenario->concurrency;
    }
    if (options->connections == 0)
        options->connections = options->concurrency > 0 ? MIN(8, options->concurrency) : 8;
    if (options->concurrency == 0)
        options->concurrency = options->rate > 0 ? IN_FLIGHT_MAX : MAX(128, options->connections);
    if (options->concurrency < options->connections)
        refuse("--concurrency must be at least --connections, or some would carry nothing");
}

void options_parse(struct options *options, int argc, char **argv)
{
    int flag, index = 0;

    options->seed = (uint32_t)(clock_wall_ns() / MICROSECOND % 1000000);
    while ((flag = getopt_long(argc, argv, ":h", flags, &index)) != -1) {
        if (flag == '?')
            refuse("unknown option '%s'", argv[optind - 1]);
        if (flag == ':')
            refuse("%s needs a value", argv[optind - 1]);
        take_flag(options, flag, flags[index].name);
    }
    if (optind < argc)
        refuse("unexpected argument '%s'", argv[optind]);
    settle(options);
}
