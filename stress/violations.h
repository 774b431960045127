/* violations.h: the ways in which a server can break its promise, and the first few that it did. */
#ifndef MW_STRESS_VIOLATIONS_H
#define MW_STRESS_VIOLATIONS_H

#include <jansson.h>
#include <stdint.h>

#include "base/util.h"

struct request;

enum violation {
    VIOLATION_MISSING,
    VIOLATION_REPEATED,
    VIOLATION_LATE,
    VIOLATION_WRONG,
    VIOLATION_LOST_ITEM,
    VIOLATION_REPEATED_ITEM,
    VIOLATION_REORDERED_ITEM,
    VIOLATION_MISDELIVERED_ITEM,
    VIOLATION_OVERRUN,
    VIOLATION_FALSE_UNSTARTED,
    VIOLATION_RAN_TWICE,
    VIOLATION_UNEXPLAINED,
    VIOLATION_LEFT_PROCESS,
    VIOLATION_LEFT_SOCKET,
    VIOLATION_MEMORY,
    VIOLATION_DESCRIPTORS,
    VIOLATION_RESOURCE,
    VIOLATION_RELOAD,
    VIOLATION_LOST_JOB,
    VIOLATION_SERVER,
};

/* `request` is the one concerned, or NULL. */
void violations_add(enum violation kind, const struct request *request, const char *format, ...)
    PRINTF_LIKE(3, 4);

uint64_t violations_count(void);

/* [{kind, seconds, request, method, transport, detail}], lent. */
json_t *violations_list(void);

#endif
