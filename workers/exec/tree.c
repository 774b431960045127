/* tree.c: end a command's processes. A worker is a subreaper and runs one command at a time, so
 * whatever the command detached becomes a new child of the worker once its parent is killed. */
#include "tree.h"

#include <dirent.h>
#include <mwpool/worker.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    ROUNDS_MAX = 1000,
    NAP_NS = 500 * 1000,
};

static bool has_children(void)
{
    siginfo_t info;

    return waitid(P_ALL, 0, &info, WEXITED | WNOHANG | WNOWAIT) == 0;
}

static pid_t parent_of(pid_t pid)
{
    char path[32], line[256];

    (void)snprintf(path, sizeof(path), "/proc/%d/stat", pid);

    FILE *file = fopen(path, "re");
    if (file == NULL)
        return 0;
    line[fread(line, 1, sizeof(line) - 1, file)] = '\0';
    (void)fclose(file);

    const char *name_end = strrchr(line, ')'); /* PID (NAME) STATE PARENT */
    return name_end != NULL && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

/* Returns for how many children `visit` was true. */
static size_t visit_children(struct tree *tree, bool (*visit)(struct tree *, pid_t))
{
    DIR *proc = has_children() ? opendir("/proc") : NULL;
    const struct dirent *entry;
    pid_t self = getpid();
    size_t count = 0;

    if (proc == NULL)
        return 0;
    while ((entry = readdir(proc)) != NULL) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        if (pid > 0 && parent_of(pid) == self)
            count += visit(tree, pid);
    }
    (void)closedir(proc);
    return count;
}

static bool spare(struct tree *tree, pid_t child)
{
    pid_t *others = reallocarray(tree->others, tree->other_count + 1, sizeof(*others));

    if (others == NULL)
        return false;
    tree->others = others;
    tree->others[tree->other_count++] = child;
    return true;
}

static bool kill_child(struct tree *tree, pid_t child)
{
    for (size_t i = 0; i < tree->other_count; i++) {
        if (tree->others[i] == child)
            return false;
    }
    (void)kill(child, SIGKILL); /* one that cannot be killed is reported below */
    (void)waitpid(child, NULL, WNOHANG);
    return true;
}

void tree_begin(struct tree *tree)
{
    *tree = (struct tree){0};
    visit_children(tree, spare);
}

void tree_end(struct tree *tree, pid_t leader)
{
    int round = 0;

    if (leader > 0) {
        (void)kill(-leader, SIGKILL);
        (void)waitpid(leader, NULL, WNOHANG);
        while (visit_children(tree, kill_child) > 0 && ++round < ROUNDS_MAX)
            (void)nanosleep(&(struct timespec){.tv_nsec = NAP_NS}, NULL);
    }
    if (round == ROUNDS_MAX) {
        mw_log(NULL, MW_LOG_WARNING, "the command's processes will not die; retiring this worker");
        mw_retire();
    }
    free(tree->others);
    *tree = (struct tree){0};
}
