/* child.h: one child of the supervisor, of any role: carries out what the life cycle decides. */
#ifndef MW_SUPERVISOR_CHILDREN_CHILD_H
#define MW_SUPERVISOR_CHILDREN_CHILD_H

#include "supervisor/model.h"

struct child_name {
    char text[POOL_NAME_SIZE + 48];
};

/* Makes its memory and its link, whose far end is put in `link_fd` for the caller to pass on and
 * close. NULL with errno. */
struct child *child_create(enum role role, struct generation *generation,
                           const struct child_limits *limits, link_handler *handler, int *link_fd);
void child_destroy(struct child **childp);

void child_set_pid(struct child *child, pid_t pid);

/* The only way in which a child's state changes. */
void child_event(struct child *child, enum child_event event);

/* Ends it in good order, whatever it is doing. */
void child_dismiss(struct child *child);

/* Ends it at once, and blames nobody. */
void child_kill(struct child *child);

/* For a link's handler: deals with the end of the link and with FROM_CHILD_FAILED. */
bool child_take_failure(struct child *child, const struct link_message *message);

/* These return NULL if there is none. A pid names only a child that is not yet reaped. */
struct child *child_with_id(uint64_t id);
struct child *child_with_pid(pid_t pid);

/* Whether anybody still waits for it. */
bool child_is_present(const struct child *child);

struct status_page *child_page(const struct child *child);
const char *child_role_name(const struct child *child);

/* "worker 123 of pool default" */
struct child_name child_name(const struct child *child);

#endif
