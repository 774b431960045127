/* builtin.h: the methods that the router serves itself. They stand above the core, and call it. */
#ifndef MW_ROUTER_BUILTIN_BUILTIN_H
#define MW_ROUTER_BUILTIN_BUILTIN_H

#include "router/core/core.h"

struct builtin {
    const char *name;
    enum audience audience;
    void (*serve)(const struct call *call);
    const char *doc;
    bool acts_on_connection;
    bool answers_at_length;
    bool serves_sites; /* a site's listener reaches no other */
};

/* builtin.c. NULL if the method is not built in. */
const struct builtin *builtin_find(struct span name);
enum audience builtin_audience(const struct builtin *builtin, const struct access *access,
                               enum sender sender);

/* Whether a call of this name can cost the router far more than its size. */
bool builtin_is_costly(struct span name);

/* argument.c: finds an argument by its position or its name, as the caller chose. */
bool argument_find(const struct call *call, uint32_t position, const char *name,
                   struct span *value);
bool argument_is_true(const struct call *call, uint32_t position, const char *name);

/* admin.c */
void admin_incidents(const struct call *call);
void admin_stack(const struct call *call);
void admin_reload(const struct call *call);
void admin_scale(const struct call *call);
void admin_stop(const struct call *call);

/* status.c */
void status_pack(struct core *core, bool histograms, struct buf *out);

/* health.c */
const char *health_obstacle(const struct core *core, struct pool *pool); /* NULL if it can serve */
const char *health_trouble(const struct core *core, struct pool *pool);  /* a service's, or NULL */
const char *health_state(const struct core *core);
void health_pack(struct core *core, struct buf *out);

#endif
