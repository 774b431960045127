/* status.c: name statuses, and give each error code one. Runs in the gateway. */
#include "services/gateway/status.h"

#include <stdio.h>

#include "base/util.h"

static const char *const lines[STATUS_LIMIT] = {
    [101] = "101 Switching Protocols",
    [200] = "200 OK",
    [201] = "201 Created",
    [202] = "202 Accepted",
    [203] = "203 Non-Authoritative Information",
    [204] = "204 No Content",
    [205] = "205 Reset Content",
    [206] = "206 Partial Content",
    [207] = "207 Multi-Status",
    [208] = "208 Already Reported",
    [226] = "226 IM Used",
    [300] = "300 Multiple Choices",
    [301] = "301 Moved Permanently",
    [302] = "302 Found",
    [303] = "303 See Other",
    [304] = "304 Not Modified",
    [305] = "305 Use Proxy",
    [307] = "307 Temporary Redirect",
    [308] = "308 Permanent Redirect",
    [400] = "400 Bad Request",
    [401] = "401 Unauthorized",
    [402] = "402 Payment Required",
    [403] = "403 Forbidden",
    [404] = "404 Not Found",
    [405] = "405 Method Not Allowed",
    [406] = "406 Not Acceptable",
    [407] = "407 Proxy Authentication Required",
    [408] = "408 Request Timeout",
    [409] = "409 Conflict",
    [410] = "410 Gone",
    [411] = "411 Length Required",
    [412] = "412 Precondition Failed",
    [413] = "413 Content Too Large",
    [414] = "414 URI Too Long",
    [415] = "415 Unsupported Media Type",
    [416] = "416 Range Not Satisfiable",
    [417] = "417 Expectation Failed",
    [418] = "418 I'm a Teapot",
    [421] = "421 Misdirected Request",
    [422] = "422 Unprocessable Content",
    [423] = "423 Locked",
    [424] = "424 Failed Dependency",
    [425] = "425 Too Early",
    [426] = "426 Upgrade Required",
    [428] = "428 Precondition Required",
    [429] = "429 Too Many Requests",
    [431] = "431 Request Header Fields Too Large",
    [451] = "451 Unavailable For Legal Reasons",
    [499] = "499 Client Closed Request",
    [500] = "500 Internal Server Error",
    [501] = "501 Not Implemented",
    [502] = "502 Bad Gateway",
    [503] = "503 Service Unavailable",
    [504] = "504 Gateway Timeout",
    [505] = "505 HTTP Version Not Supported",
    [506] = "506 Variant Also Negotiates",
    [507] = "507 Insufficient Storage",
    [508] = "508 Loop Detected",
    [510] = "510 Not Extended",
    [511] = "511 Network Authentication Required",
};

const char *status_line(unsigned status)
{
    static const char *const classes[] = {"Unknown",     "Informational", "Successful",
                                          "Redirection", "Client Error",  "Server Error"};
    static char line[32];

    if (lines[status] != NULL)
        return lines[status];
    (void)snprintf(line, sizeof(line), "%u %s", status,
                   classes[status / 100 < COUNT_OF(classes) ? status / 100 : 0]);
    return line;
}

unsigned status_of(enum mw_code code)
{
    static const unsigned statuses[] = {
        [MW_BAD_REQUEST] = 400, [MW_DENIED] = 403,       [MW_NOT_FOUND] = 404,
        [MW_TOO_LARGE] = 413,   [MW_CANCELLED] = 499,    [MW_CRASHED] = 502,
        [MW_WORKER_LOST] = 502, [MW_DISCONNECTED] = 502, [MW_OVERLOADED] = 503,
        [MW_UNAVAILABLE] = 503, [MW_QUARANTINED] = 503,  [MW_DEADLOCK] = 503,
        [MW_TIMEOUT] = 504,     [MW_WEDGED] = 504,
    };

    return code < COUNT_OF(statuses) && statuses[code] != 0 ? statuses[code] : 500;
}

/* Only a request that never ran is safe for any client to send again. */
const char *status_retry_after(unsigned status, enum mw_code code, bool started)
{
    if (status != 503 || started)
        return NULL;
    return code == MW_QUARANTINED ? "60" : "1";
}
