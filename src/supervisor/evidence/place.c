/* place.c: read Python's stacks for the line that matters. Pure. The text is a worker's, and has
 * been escaped. */
#include "supervisor/evidence/place.h"

#include <stdio.h>

#include "base/util.h"

/* Frames outside this one only start the worker. */
#define OUTERMOST_FILE "/mwpool/_worker/template.py"

/* This stands before the frames of a thread that is in a finalizer. */
#define COLLECTING "\n  Garbage-collecting"

/* A line of Python's faulthandler:   File "PATH", line 7 in NAME */
struct python_frame {
    char path[512];
    char line[16];
    char function[128];
};

static bool parse_frame(const char *newline, struct python_frame *frame)
{
    return newline != NULL && strncmp(newline, "\n  ", 3) == 0 &&
           sscanf(newline, " File \"%511[^\"\n]\", line %15[0-9] in %127[^\n]", frame->path,
                  frame->line, frame->function) == 3;
}

static bool has_any(const char *path, const char *const *parts)
{
    while (*parts != NULL && strstr(path, *parts) == NULL)
        parts++;
    return *parts != NULL;
}

static bool is_runtime(const char *path)
{
    return has_any(path, (const char *const[]){"/mwpool/_worker/", "/mwpool/_web/",
                                               "/mwpool/_handler.py", NULL});
}

static bool is_installed(const char *path)
{
    return path[0] == '<' ||
           has_any(path, (const char *const[]){"/lib/python3", "/lib64/python3", "/site-packages/",
                                               "/dist-packages/", NULL});
}

bool place_in_stack(struct buf *place, const char *stack)
{
    const char *first = strchr(stack, '\n');
    struct python_frame frame;

    if (first != NULL && strncmp(first, COLLECTING, strlen(COLLECTING)) == 0)
        first += strlen(COLLECTING);
    for (const char *at = first;
         parse_frame(at, &frame) && strstr(frame.path, OUTERMOST_FILE) == NULL;
         at = strchr(at + 1, '\n')) {
        const bool installed = is_installed(frame.path);

        if (is_runtime(frame.path) || (installed && place->size > 0))
            continue;
        buf_clear(place);
        buf_printf(place, "%s (%s:%s)", frame.function, basename(frame.path), frame.line);
        if (!installed)
            return true;
    }
    return false;
}

void place_in_stacks(struct buf *place, const char *stacks)
{
    for (const char *line = stacks; *line != '\0';) {
        if (*line != ' ' && place_in_stack(place, line))
            return;
        line = strchrnul(line, '\n');
        line += *line == '\n';
    }
}
