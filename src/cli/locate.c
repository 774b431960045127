/* locate.c: choose among the servers that a client command could mean. */
#include "cli/locate.h"

#include <argz.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "base/paths.h"
#include "base/text.h"
#include "config/site_folders.h"
#include "supervisor/evidence/store.h"
#include "supervisor/state_dir.h"

#define SERVICE_STATE_DIR "/var/lib/mwpool"

/* How likely it is that a site is the one that is meant; the last is the most. A site is *here* if
 * the working directory holds its application, or is where it was started. Such a one, though
 * stopped, is never passed over for another project's. */
enum rank {
    RANK_NONE,
    RANK_STOPPED,
    RANK_RUNNING,
    RANK_STOPPED_HERE,
    RANK_RUNNING_HERE,
};

struct choice {
    enum rank rank;
    struct buf folders; /* of that rank, each with a NUL */
};

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value != NULL && *value != '\0' ? value : NULL;
}

/* A folder that we may not look into counts, so that the error says so. */
static bool may_hold(const char *folder, const char *name)
{
    char *path = xasprintf("%s/%s", folder, name);
    bool found = access(path, F_OK) == 0 || errno == EACCES;

    free(path);
    return found;
}

/* One that was copied from another machine may have only the incidents. */
bool locate_is_state_dir(const char *folder)
{
    return may_hold(folder, STATE_DIR_LOCK) || may_hold(folder, STORE_FOLDER);
}

/* A server that runs comes first, and then one that has run. */
static bool prefers_service(const char *own_folder)
{
    if (may_hold(own_folder, CONTROL_SOCKET))
        return false;
    return may_hold(SERVICE_STATE_DIR, CONTROL_SOCKET) ||
           (!locate_is_state_dir(own_folder) && locate_is_state_dir(SERVICE_STATE_DIR));
}

static char *usual_folder(void)
{
    char *folder = config_default_state_dir();

    if (folder != NULL && (config_state_dir_is_named() || !prefers_service(folder)))
        return folder;
    free(folder);
    return xstrdup(SERVICE_STATE_DIR);
}

/* By its lock, since a server that was killed leaves its socket. Another user's is none of ours. */
static enum rank rank_of_lock(const char *folder)
{
    char *path = paths_join(folder, STATE_DIR_LOCK);
    int fd = open(path, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    struct flock lock = {.l_type = F_WRLCK, .l_whence = SEEK_SET};
    enum rank rank = RANK_NONE;

    if (fd >= 0 && fcntl(fd, F_GETLK, &lock) == 0)
        rank = lock.l_type == F_UNLCK ? RANK_STOPPED : RANK_RUNNING;
    fd_close(&fd);
    free(path);
    return rank;
}

static bool leads_here(const char *folder, const char *link)
{
    char *path = paths_join(folder, link);
    struct stat project, here;
    const bool same = stat(path, &project) == 0 && stat(".", &here) == 0 &&
                      project.st_dev == here.st_dev && project.st_ino == here.st_ino;

    free(path);
    return same;
}

/* A folder is LABEL-PORT-DIGEST, or has no port. It answers to its whole name, to LABEL-PORT, to
 * LABEL and to PORT. */
static bool answers_to(const char *folder, const char *name)
{
    char *label = xstrdup(strrchr(folder, '/') + 1);
    bool matches = strcmp(label, name) == 0;
    char *dash = strrchr(label, '-');

    if (dash != NULL) {
        *dash = '\0';
        matches |= strcmp(label, name) == 0;
        dash = strrchr(label, '-');
    }
    if (dash != NULL && text_is_made_of(dash + 1, TEXT_DIGITS)) {
        *dash = '\0';
        matches |= strcmp(label, name) == 0 || strcmp(dash + 1, name) == 0;
    }
    free(label);
    return matches;
}

static enum rank rank_of(const char *folder, const char *name)
{
    const enum rank rank =
        name == NULL || answers_to(folder, name) ? rank_of_lock(folder) : RANK_NONE;

    if (rank == RANK_NONE || name != NULL ||
        !(leads_here(folder, SITE_FOLDER_PROJECT) || leads_here(folder, SITE_FOLDER_START)))
        return rank;
    return rank == RANK_RUNNING ? RANK_RUNNING_HERE : RANK_STOPPED_HERE;
}

/* `name` may be NULL. */
static struct choice best_sites(const char *name)
{
    struct choice best = {RANK_NONE};
    struct buf all = {0};

    site_folders_list(&all);
    for (const char *folder = NULL; (folder = argz_next(all.data, all.size, folder)) != NULL;) {
        const enum rank rank = rank_of(folder, name);

        if (rank > best.rank)
            buf_clear(&best.folders);
        best.rank = MAX(best.rank, rank);
        if (rank == best.rank && rank != RANK_NONE)
            buf_append(&best.folders, folder, strlen(folder) + 1);
    }
    buf_release(&all);
    return best;
}

static void offer(const char *flag, const char *value)
{
    struct buf text = {0};

    text_escape(&text, span_of(value));
    fprintf(stderr, "  --%s %s\n", flag, buf_text(&text));
    buf_release(&text);
}

static enum exit_status ask_which(const struct choice *sites, enum exit_status status,
                                  const char *why)
{
    const struct buf *folders = &sites->folders;

    cli_fail(status, "%s; name one:", why);
    for (const char *each = NULL; (each = argz_next(folders->data, folders->size, each)) != NULL;)
        offer("site", strrchr(each, '/') + 1);
    return status;
}

static enum exit_status take_only(const struct choice *sites, char **folder)
{
    if (argz_count(sites->folders.data, sites->folders.size) == 1) {
        free(*folder);
        *folder = xstrdup(sites->folders.data);
        return STATUS_DONE;
    }
    if (sites->rank == RANK_RUNNING || sites->rank == RANK_RUNNING_HERE)
        return ask_which(sites, STATUS_USAGE, "several sites run");
    return ask_which(sites, STATUS_NO_SERVER, "no server runs, and several sites have");
}

/* With no name to go by. `folder` is the usual one. */
static enum exit_status guess(const struct command *command, const struct choice *sites,
                              char **folder)
{
    if (rank_of_lock(*folder) == RANK_RUNNING) {
        if (command->effect != EFFECT_MANAGES || sites->rank != RANK_RUNNING_HERE)
            return STATUS_DONE;
        ask_which(sites, STATUS_USAGE, "this directory's site runs, and so does another server");
        offer("state-dir", *folder);
        return STATUS_USAGE;
    }
    if (command->needs_no_server && (sites->rank != RANK_RUNNING_HERE ||
                                     argz_count(sites->folders.data, sites->folders.size) > 1))
        return STATUS_DONE;
    if (sites->rank == RANK_RUNNING && command->effect != EFFECT_LOOKS)
        return ask_which(sites, STATUS_NO_SERVER, "no server runs but other directories' sites");
    if (sites->rank > RANK_STOPPED ||
        (sites->rank == RANK_STOPPED && command->reads_state_dir && !locate_is_state_dir(*folder)))
        return take_only(sites, folder);
    return STATUS_DONE;
}

/* Puts a site's folder in place of the usual one, if a site is what is meant. */
static enum exit_status prefer_site(const struct invocation *invocation, char **folder)
{
    const char *name = cli_value(invocation, "site");
    struct choice sites = best_sites(name);
    enum exit_status status;

    if (name == NULL)
        status = guess(invocation->command, &sites, folder);
    else if (sites.rank == RANK_NONE)
        status = cli_fail(STATUS_NO_SERVER, "no server: this user has run no site \"%s\"", name);
    else
        status = take_only(&sites, folder);
    buf_release(&sites.folders);
    return status;
}

/* A flag wins over the environment. No other server is ever tried in place of a folder that was
 * named: `mwpool stop` would stop the wrong one. */
enum exit_status locate_server(const struct invocation *invocation, char **endpoint)
{
    const char *given = cli_value(invocation, "connect");
    const char *named = cli_value(invocation, "state-dir");
    const bool names_site = cli_has(invocation, "site");

    if (names_site && (given != NULL || named != NULL))
        return cli_misuse(invocation, "give only one of --site, --state-dir and --connect");
    if (given == NULL && named == NULL && !names_site)
        given = variable("MWPOOL_CONNECT");
    if (given != NULL) {
        *endpoint = xstrdup(given);
        return STATUS_DONE;
    }

    char *folder = named != NULL ? xstrdup(named) : usual_folder();
    const bool is_settled = named != NULL || config_state_dir_is_named();
    const enum exit_status status =
        names_site || !is_settled ? prefer_site(invocation, &folder) : STATUS_DONE;
    *endpoint = xasprintf("unix:%s/" CONTROL_SOCKET, folder);
    free(folder);
    return status;
}
