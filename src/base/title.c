/* title.c: write over the memory from which the kernel serves /proc/PID/cmdline. */
#include "base/title.h"

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/text.h"

enum {
    TITLE_MAX = 256,
    STAT_ARG_START = 48, /* the field of /proc/PID/stat; arg_end is the next */
};

static struct {
    char *start;
    size_t size;
    size_t used;      /* by the arguments or an earlier title; the environment past it is intact */
    char **arguments; /* the copies, which live as long as the process */
    char **environment;
    char **editable; /* the list that `environ` starts as */
} area;

/* Copies the strings, and claims those that directly follow what is claimed already. */
static char **move_strings(char **strings)
{
    size_t count = 0;

    while (strings[count] != NULL)
        count++;

    char **copies = xcalloc(count + 1, sizeof(*copies));
    for (size_t i = 0; i < count; i++) {
        copies[i] = xstrdup(strings[i]);
        if (strings[i] == area.start + area.size)
            area.size += strlen(strings[i]) + 1;
    }
    return copies;
}

/* unsetenv edits the list in place, and would leave a string that nothing points to. */
static char **copy_list(char **strings)
{
    size_t count = 0;

    while (strings[count] != NULL)
        count++;
    area.editable = xcalloc(count + 1, sizeof(*strings));
    return memcpy(area.editable, strings, count * sizeof(*strings));
}

static void move_program_name(void)
{
    program_invocation_name = xstrdup(program_invocation_name);
    program_invocation_short_name = basename(program_invocation_name);
}

char **title_init(int argc, char **argv)
{
    if (argc < 1)
        return argv;
    area.start = argv[0];
    area.arguments = move_strings(argv);
    area.used = area.size;
    if (environ != NULL) {
        area.environment = move_strings(environ);
        environ = copy_list(area.environment);
    }
    move_program_name();
    return area.arguments;
}

static void claim_arguments(void)
{
    char line[2048];
    FILE *file = fopen("/proc/self/stat", "re");

    if (file == NULL)
        return;

    char *field = fgets(line, sizeof(line), file) != NULL ? strrchr(line, ')') : NULL;
    (void)fclose(file);
    for (int number = 2; field != NULL && number < STAT_ARG_START; number++)
        field = strchr(field + 1, ' ');
    if (field == NULL)
        return;

    uintptr_t start = strtoull(field, &field, 10);
    uintptr_t end = strtoull(field, NULL, 10);
    if (start != (uintptr_t)program_invocation_name || end <= start)
        return;
    area.start = program_invocation_name;
    area.size = area.used = end - start;
    move_program_name();
}

void title_set(const char *format, ...)
{
    struct buf raw = {0};
    struct buf title = {0};
    va_list args;

    if (area.start == NULL)
        claim_arguments();
    if (area.start == NULL)
        return;
    va_start(args, format);
    buf_vprintf(&raw, format, args);
    va_end(args);
    buf_printf(&title, "mwpool: ");
    text_escape(&title, buf_span(&raw));
    memset(area.start, 0, area.used);
    text_copy(area.start, MIN(area.size, (size_t)TITLE_MAX), buf_span(&title));
    area.used = MAX(area.used, strlen(area.start) + 1);
    buf_release(&title);
    buf_release(&raw);
}

void title_set_short(const char *name)
{
    (void)prctl(PR_SET_NAME, name); /* it fails only on a bad address */
}
