/* modules.h: the files that another process has mapped, and what libdw makes of addresses in
 * them. Only for a helper: it reads files of the user's choosing, and may be slow. */
#ifndef MW_SUPERVISOR_EVIDENCE_MODULES_H
#define MW_SUPERVISOR_EVIDENCE_MODULES_H

#include <elfutils/libdwfl.h>
#include <stdint.h>
#include <sys/types.h>

#include "base/buf.h"

struct module {
    char *path; /* as /proc shows it, so perhaps ending in " (deleted)" */
    uint64_t start;
    uint64_t end;
    bool sought;
    int fd; /* -1 if its file cannot be had */
    const struct modules *set;
};

struct modules {
    struct module *list;
    size_t count;
    pid_t holders[2]; /* processes that may have a deleted file open; 0 for none */
};

/* One function at an address. Strings last as long as the Dwfl, and are NULL if unknown. */
struct source {
    const char *function;
    const char *file;
    int line;
};

/* Adds the files in `maps`, the text of /proc/PID/maps, which may be garbage. */
void modules_parse(struct modules *modules, struct span maps);
void modules_release(struct modules *modules);

struct module *modules_find(const struct modules *modules, uint64_t address);

/* The C library and its like. */
bool module_is_system_library(const struct module *module);

/* Opens its file, once. A deleted one can be opened only while a holder lives. */
void module_open(struct module *module);

/* A libdw session, which never uses the network; NULL on failure. */
Dwfl *modules_debug(struct modules *modules);

/* The functions at `address`, innermost inlined one first. Returns at least 1. */
size_t modules_sources(Dwfl *dwfl, uint64_t address, struct source *sources, size_t capacity);

#endif
