/* running.c: make the settings that a reload has read fit the running server, whose sockets, user
 * and state folder were fixed at its start. Runs in the supervisor. */
#include "base/alloc.h"
#include "config/settings.h"

static bool same_text(const char *a, const char *b)
{
    return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

/* False if it was different. */
static bool keep_text(char **text, const char *running)
{
    bool same = same_text(*text, running);

    free(*text);
    *text = running != NULL ? xstrdup(running) : NULL;
    return same;
}

/* The one that can serve on the socket of `open`, or NULL. */
static const struct config_listener *find_successor(const struct config *config,
                                                    const struct config_listener *open)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_listener *each = &config->listeners[i];

        if (strcmp(each->name, open->name) == 0 &&
            config_listener_is_zeromq(each) == config_listener_is_zeromq(open))
            return each;
    }
    return NULL;
}

/* False if any was added or dropped. One that was dropped goes on with the rules that it has. */
static bool keep_listeners(struct config *config, const struct config *running)
{
    struct config_listener *kept = xcalloc(running->listener_count, sizeof(*kept));
    bool same = config->listener_count == running->listener_count;

    for (size_t i = 0; i < running->listener_count; i++) {
        const struct config_listener *successor = find_successor(config, &running->listeners[i]);

        same &= successor != NULL;
        kept[i] = successor != NULL ? *successor : running->listeners[i];
        ++*kept[i].holders;
    }
    config_release_listeners(config);
    config->listeners = kept;
    config->listener_count = running->listener_count;
    return same;
}

void running_keep_fixed(struct config *config, const struct config *running)
{
    struct setting_names *names = &config->needs_restart;

    if (!keep_text(&config->state_dir, running->state_dir))
        names->items[names->count++] = "state_dir";
    if (!keep_text(&config->user.name, running->user.name))
        names->items[names->count++] = "user";
    keep_text(&config->user.home, running->user.home);
    config->user.uid = running->user.uid;
    config->user.gid = running->user.gid;
    if (!keep_listeners(config, running))
        names->items[names->count++] = "listen";
}
