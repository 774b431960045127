/* modules.c: from another process's addresses to files, functions and lines. Runs in a helper. */
#include "supervisor/evidence/modules.h"

#include <dirent.h>
#include <dwarf.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"

#define VDSO "[vdso]"

enum {
    MODULES_MAX = 4096,
};

/* "START-END PERMISSIONS OFFSET DEVICE INODE   PATH" */
static void add_mapping(struct modules *modules, char *line)
{
    char *rest;
    uint64_t start = strtoull(line, &rest, 16);
    uint64_t end = *rest == '-' ? strtoull(rest + 1, &rest, 16) : 0;
    const char *after_permissions = *rest == ' ' ? strchr(rest + 1, ' ') : NULL;
    const char *path = strpbrk(rest, "/[");
    struct module *last = modules->count > 0 ? &modules->list[modules->count - 1] : NULL;

    if (after_permissions == NULL || path == NULL || end <= start ||
        (last != NULL && start < last->end) || (*path == '[' && strcmp(path, VDSO) != 0))
        return;
    if (last != NULL && strcmp(last->path, path) == 0) {
        last->end = end;
    } else if (strtoull(after_permissions, NULL, 16) == 0 && modules->count < MODULES_MAX) {
        modules->list = xreallocarray(modules->list, modules->count + 1, sizeof(*last));
        modules->list[modules->count++] = (struct module){
            .path = xstrdup(path), .start = start, .end = end, .fd = -1, .set = modules};
    }
}

void modules_parse(struct modules *modules, struct span maps)
{
    char *text = xmemdup(maps.data, maps.size);

    for (char *rest = text; rest != NULL;)
        add_mapping(modules, strsep(&rest, "\n"));
    free(text);
}

void modules_release(struct modules *modules)
{
    for (size_t i = 0; i < modules->count; i++) {
        free(modules->list[i].path);
        fd_close(&modules->list[i].fd);
    }
    free(modules->list);
    *modules = (struct modules){0};
}

struct module *modules_find(const struct modules *modules, uint64_t address)
{
    for (size_t i = 0; i < modules->count; i++) {
        if (address >= modules->list[i].start && address < modules->list[i].end)
            return &modules->list[i];
    }
    return NULL;
}

bool module_is_system_library(const struct module *module)
{
    static const char *const prefixes[] = {"libc.so", "libc-",    "libpthread", "libm.so",
                                           "ld-",     "libgcc",   "libstdc++",  "libjemalloc",
                                           "libasan", "libubsan", "[vdso]"};
    const char *name = basename(module->path);

    for (size_t i = 0; i < COUNT_OF(prefixes); i++) {
        if (strncmp(name, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    }
    return false;
}

/* Opening a device or a pipe could have effects, or block. */
static int open_regular(const char *path)
{
    struct stat status;

    if (stat(path, &status) != 0 || !S_ISREG(status.st_mode))
        return -1;
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

static int open_link_to(const char *link, const char *path)
{
    char target[PATH_MAX];
    ssize_t size = readlink(link, target, sizeof(target));

    return size > 0 && span_is((struct span){target, (size_t)size}, path) ? open_regular(link) : -1;
}

/* `folder` holds a process's links to its files: "fd", or "map_files", which needs privilege. */
static int open_from_folder(pid_t holder, const char *folder, const char *path)
{
    char link[PATH_MAX];
    int fd = -1;

    (void)snprintf(link, sizeof(link), "/proc/%d/%s", (int)holder, folder);

    DIR *links = opendir(link);

    if (links == NULL)
        return -1;
    for (const struct dirent *entry; fd < 0 && (entry = readdir(links)) != NULL;) {
        (void)snprintf(link, sizeof(link), "/proc/%d/%s/%s", (int)holder, folder, entry->d_name);
        fd = open_link_to(link, path);
    }
    closedir(links);
    return fd;
}

static int open_held(pid_t holder, const char *path)
{
    char program[48];

    (void)snprintf(program, sizeof(program), "/proc/%d/exe", (int)holder);

    int fd = open_link_to(program, path);

    if (fd < 0)
        fd = open_from_folder(holder, "fd", path);
    return fd >= 0 ? fd : open_from_folder(holder, "map_files", path);
}

void module_open(struct module *module)
{
    const struct modules *set = module->set;

    if (module->sought || module->path[0] != '/')
        return;
    module->sought = true;
    module->fd = open_regular(module->path);
    for (size_t i = 0; i < COUNT_OF(set->holders) && module->fd < 0; i++) {
        if (set->holders[i] != 0)
            module->fd = open_held(set->holders[i], module->path);
    }
}

static int find_elf(Dwfl_Module *handle UNUSED, void **user, const char *name UNUSED,
                    Dwarf_Addr base UNUSED, char **file_name, Elf **elf)
{
    struct module *module = *user;

    if (strcmp(module->path, VDSO) == 0) {
        /* Every process has the same one. libelf gets a copy, since it may write. */
        /* NOLINTNEXTLINE(performance-no-int-to-ptr) */
        const char *ours = (const char *)getauxval(AT_SYSINFO_EHDR);
        const Elf64_Ehdr *head = (const void *)ours;

        if (ours != NULL && head->e_ident[EI_CLASS] == ELFCLASS64) {
            size_t size = head->e_shoff + (size_t)head->e_shnum * head->e_shentsize;

            *elf = elf_memory(xmemdup(ours, size), size);
        }
        return -1;
    }
    module_open(module);
    if (module->fd < 0)
        return -1;
    *file_name = xstrdup(module->path);
    return fcntl(module->fd, F_DUPFD_CLOEXEC, 0);
}

/* The C library's separate debug file, where one is installed, takes longer to unpack than all else
 * together, and its exported names say enough. */
static int find_debuginfo(Dwfl_Module *handle, void **user, const char *name, Dwarf_Addr base,
                          const char *file_name, const char *link, GElf_Word checksum, char **found)
{
    if (module_is_system_library(*user))
        return -1;
    return dwfl_standard_find_debuginfo(handle, user, name, base, file_name, link, checksum, found);
}

Dwfl *modules_debug(struct modules *modules)
{
    static const Dwfl_Callbacks callbacks = {
        .find_elf = find_elf,
        .find_debuginfo = find_debuginfo,
    };
    Dwfl *dwfl = unsetenv("DEBUGINFOD_URLS") == 0 ? dwfl_begin(&callbacks) : NULL;

    if (dwfl == NULL)
        return NULL;
    for (size_t i = 0; i < modules->count; i++) {
        struct module *module = &modules->list[i];
        Dwfl_Module *handle = dwfl_report_module(dwfl, module->path, module->start, module->end);
        void **user;

        if (handle != NULL && dwfl_module_info(handle, &user, NULL, NULL, NULL, NULL, NULL, NULL))
            *user = module;
    }
    if (dwfl_report_end(dwfl, NULL, NULL) == 0)
        return dwfl;
    dwfl_end(dwfl);
    return NULL;
}

static Dwarf_Word number_of(Dwarf_Die *die, unsigned name)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value;

    return dwarf_formudata(dwarf_attr(die, name, &attribute), &value) == 0 ? value : 0;
}

static struct source call_site(Dwarf_Die *unit, Dwarf_Die *inlined)
{
    struct source site = {.line = (int)number_of(inlined, DW_AT_call_line)};
    Dwarf_Files *files;

    if (dwarf_getsrcfiles(unit, &files, NULL) == 0)
        site.file = dwarf_filesrc(files, number_of(inlined, DW_AT_call_file), NULL, NULL);
    return site;
}

/* Completes sources[0], and adds the functions into which it was inlined. */
static size_t follow_inlining(Dwfl_Module *handle, uint64_t address, struct source *sources,
                              size_t capacity)
{
    Dwarf_Addr bias;
    Dwarf_Die *unit = dwfl_module_addrdie(handle, address, &bias);
    Dwarf_Die *lexical = NULL;
    Dwarf_Die *scopes = NULL;
    size_t count = 1;
    int depth = unit != NULL && dwarf_getscopes(unit, address - bias, &lexical) > 0
                    ? dwarf_getscopes_die(&lexical[0], &scopes)
                    : 0;

    for (int i = 0; i < depth; i++) {
        int tag = dwarf_tag(&scopes[i]);

        if (tag != DW_TAG_subprogram && tag != DW_TAG_inlined_subroutine)
            continue;
        sources[count - 1].function = dwarf_diename(&scopes[i]);
        if (tag == DW_TAG_subprogram || count == capacity)
            break;
        sources[count++] = call_site(unit, &scopes[i]);
    }
    free(lexical);
    free(scopes);
    return count;
}

size_t modules_sources(Dwfl *dwfl, uint64_t address, struct source *sources, size_t capacity)
{
    Dwfl_Module *handle = dwfl == NULL ? NULL : dwfl_addrmodule(dwfl, address);

    sources[0] = (struct source){0};
    if (handle == NULL)
        return 1;

    Dwfl_Line *line = dwfl_module_getsrc(handle, address);

    if (line != NULL)
        sources[0].file = dwfl_lineinfo(line, NULL, &sources[0].line, NULL, NULL, NULL);

    size_t count = follow_inlining(handle, address, sources, capacity);

    if (sources[count - 1].function == NULL)
        sources[count - 1].function = dwfl_module_addrname(handle, address);
    return count;
}
