/* running.c: make the settings that a reload has read fit the running server, whose user and state
 * folder were fixed at its start, and whose listeners stay what they were opened as. Runs in the
 * supervisor. */
#include "config/settings.h"

/* False if it was different. */
static bool keep_text(struct tree *tree, char **text, const char *running)
{
    bool same = *text == NULL || running == NULL ? *text == running : strcmp(*text, running) == 0;

    *text = running != NULL ? tree_copy(tree, span_of(running)) : NULL;
    return same;
}

/* Open connections cannot change the protocol that they speak. False if they would have to. */
static bool keep_protocol(struct tree *tree, struct config_listener *listener,
                          const struct config_listener *running)
{
    bool same_framing = (listener->opaque == NULL) == (running->opaque == NULL);
    bool same_transport = config_listener_is_zeromq(listener) == config_listener_is_zeromq(running);

    if (!same_framing) {
        keep_text(tree, &listener->opaque, running->opaque);
        listener->error_reply =
            (struct span){tree_copy(tree, running->error_reply), running->error_reply.size};
    }
    if (!same_transport) { /* on an activated socket, `auth: curve` is what means ZeroMQ */
        listener->auth = running->auth;
        memcpy(listener->secret_key, running->secret_key, sizeof(listener->secret_key));
        listener->client_keys =
            (struct span){tree_copy(tree, running->client_keys), running->client_keys.size};
    }
    return same_framing && same_transport;
}

/* False if any must wait for a restart. */
static bool keep_listeners(struct tree *tree, struct config *config, const struct config *running)
{
    bool same = true;

    for (size_t i = 0; i < config->listener_count; i++) {
        struct config_listener *listener = &config->listeners[i];
        const struct config_listener *open = config_find_listener(running, listener->name);

        if (open == NULL)
            continue;
        listener->service_number = open->service_number;
        same &= keep_protocol(tree, listener, open);
    }
    config->last_gateway = running->last_gateway;
    config->last_bridge = running->last_bridge;
    return same;
}

/* To keep it as it was could leave calls open where a site is meant, or a site with no pool. */
static bool check_sites(struct tree *tree, const struct config *config,
                        const struct config *running)
{
    for (size_t i = 0; i < config->listener_count; i++) {
        const struct config_listener *listener = &config->listeners[i];
        const struct config_listener *open = config_find_listener(running, listener->name);

        if (open != NULL && (open->web == NULL) != (listener->web == NULL))
            return tree_refuse(tree, (struct origin){listener->where},
                               "%s cannot %s a site while it is open; remove it by one reload and "
                               "add it by the next, or restart",
                               listener->name, listener->web != NULL ? "become" : "cease to be");
    }
    return true;
}

bool running_keep_fixed(struct tree *tree, struct config *config, const struct config *running)
{
    config->needs_restart.state_dir = !keep_text(tree, &config->state_dir, running->state_dir);
    config->needs_restart.user = !keep_text(tree, &config->user.name, running->user.name) ||
                                 (config->user.has_group && config->user.gid != running->user.gid);
    keep_text(tree, &config->user.home, running->user.home);
    config->user.uid = running->user.uid;
    config->user.gid = running->user.gid;
    config->needs_restart.listen = !keep_listeners(tree, config, running);
    return check_sites(tree, config, running);
}
