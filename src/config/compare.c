/* compare.c: find the changes that a reload cannot apply. Runs in the supervisor. */
#include "config/config.h"

static bool same_text(const char *a, const char *b)
{
    return a == NULL || b == NULL ? a == b : strcmp(a, b) == 0;
}

static bool same_bytes(const struct buf *a, const struct buf *b)
{
    return a->size == b->size && (a->size == 0 || memcmp(a->data, b->data, a->size) == 0);
}

static bool same_strings(const struct strings *a, const struct strings *b)
{
    bool same = a->count == b->count;

    for (size_t i = 0; same && i < a->count; i++)
        same = same_text(a->items[i], b->items[i]);
    return same;
}

static bool same_listener(const struct config_listener *a, const struct config_listener *b)
{
    return same_text(a->name, b->name) && a->has_mode == b->has_mode && a->mode == b->mode &&
           a->group == b->group && a->text_errors == b->text_errors && a->auth == b->auth &&
           memcmp(a->secret_key, b->secret_key, sizeof(a->secret_key)) == 0 &&
           same_bytes(&a->client_keys, &b->client_keys) && same_text(a->opaque, b->opaque) &&
           same_bytes(&a->error_reply, &b->error_reply) && same_strings(&a->allow, &b->allow) &&
           same_strings(&a->tokens, &b->tokens) && a->max_body == b->max_body &&
           same_bytes(&a->nats.encoded, &b->nats.encoded) &&
           same_text(a->tls_certificate, b->tls_certificate) && same_text(a->tls_key, b->tls_key);
}

static bool same_listeners(const struct config *a, const struct config *b)
{
    bool same = a->listener_count == b->listener_count;

    for (size_t i = 0; same && i < a->listener_count; i++) {
        same = false;
        for (size_t j = 0; !same && j < b->listener_count; j++)
            same = same_listener(&a->listeners[i], &b->listeners[j]);
    }
    return same;
}

static bool same_jobs(const struct config_jobs *a, const struct config_jobs *b)
{
    return a->keep_ns == b->keep_ns && a->max_size == b->max_size &&
           same_strings(&a->events, &b->events);
}

struct setting_names config_needs_restart(const struct config *applied, const struct config *wanted)
{
    struct setting_names names = {0};

    if (!same_text(applied->state_dir, wanted->state_dir))
        names.items[names.count++] = "state_dir";
    if (!same_text(applied->user.name, wanted->user.name))
        names.items[names.count++] = "user";
    if (!same_listeners(applied, wanted))
        names.items[names.count++] = "listen";
    if (!same_jobs(&applied->jobs, &wanted->jobs))
        names.items[names.count++] = "jobs";
    return names;
}
