/* resources.c: the declared resources. Runs in templates and workers. A handle knows the process
 * that opened it, and no other process ever closes it. */
#include "worker/resources.h"

#include <sys/queue.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/versioned.h"
#include "worker/modules.h"
#include "worker/runtime.h"

enum {
    RESOURCE_NAME_MAX = 100
};

struct resource {
    struct mw_resource declared;
    void *_Atomic handle; /* NULL unless open */
    pid_t opener;
    STAILQ_ENTRY(resource) in_declared;
    SLIST_ENTRY(resource) in_opened;
};

static STAILQ_HEAD(, resource) declared = STAILQ_HEAD_INITIALIZER(declared);
static SLIST_HEAD(, resource) opened; /* the latest first */

static struct resource *find(const char *name)
{
    struct resource *resource;

    STAILQ_FOREACH (resource, &declared, in_declared) {
        if (name != NULL && strcmp(resource->declared.name, name) == 0)
            return resource;
    }
    return NULL;
}

static bool is_acceptable(const struct mw_resource *resource, const char *problem)
{
    if (problem != NULL)
        mw_boot_error("cannot read a resource: %s", problem);
    else if (!name_is_valid(resource->name, RESOURCE_NAME_MAX))
        mw_boot_error("a resource's name must be 1 to %d bytes of UTF-8", RESOURCE_NAME_MAX);
    else if (resource->open == NULL)
        mw_boot_error("resource \"%s\" has no open function", resource->name);
    else if (find(resource->name) != NULL)
        mw_boot_error("resource \"%s\" is declared twice", resource->name);
    else
        return true;
    return false;
}

bool mw_add_resource(const struct mw_resource *resource, size_t size)
{
    struct mw_resource copy;
    const char *problem = versioned_copy(&copy, sizeof(copy), resource, size);

    if (!modules_admit(__func__) || !is_acceptable(&copy, problem))
        return false;

    struct resource *added = xcalloc(1, sizeof(*added));
    added->declared = copy;
    added->declared.name = xstrdup(copy.name);
    STAILQ_INSERT_TAIL(&declared, added, in_declared);
    return true;
}

bool resources_are_shared(void)
{
    const struct resource *resource;

    STAILQ_FOREACH (resource, &declared, in_declared) {
        if (resource->declared.shared)
            return true;
    }
    return false;
}

static bool open_one(struct resource *resource)
{
    runtime_step("opening resource \"%s\"", resource->declared.name);
    resource->opener = getpid();
    resource->handle = resource->declared.open(resource->declared.context);
    runtime_leave_if_stray();
    if (resource->handle != NULL)
        SLIST_INSERT_HEAD(&opened, resource, in_opened);
    if (resource->handle == NULL || boot_has_failed())
        boot_blame("cannot open resource \"%s\"", resource->declared.name);
    return !boot_has_failed();
}

bool resources_open(bool shared)
{
    struct resource *resource;

    STAILQ_FOREACH (resource, &declared, in_declared) {
        if (resource->declared.shared == shared && !open_one(resource))
            return false;
    }
    return true;
}

void resources_close(void)
{
    struct resource *resource;

    while ((resource = SLIST_FIRST(&opened)) != NULL && resource->opener == getpid()) {
        SLIST_REMOVE_HEAD(&opened, in_opened);
        runtime_step("closing resource \"%s\"", resource->declared.name);
        if (resource->declared.close != NULL)
            resource->declared.close(resource->handle, resource->declared.context);
        runtime_leave_if_stray();
        resource->handle = NULL;
    }
}

/* The inherited handle is abandoned: closing it would flush or shut down the parent's. */
static void *reopen_in_stray(struct resource *resource)
{
    resource->opener = getpid();
    resource->handle = NULL;
    resource->handle = resource->declared.open(resource->declared.context);
    if (resource->handle == NULL)
        refuse(MW_UNAVAILABLE, "cannot open resource \"%s\" again in a forked child: %s",
               resource->declared.name, mw_last_error());
    return resource->handle;
}

void *mw_resource(const char *name)
{
    struct resource *resource = find(name);
    void *handle = resource != NULL ? resource->handle : NULL;

    if (resource == NULL)
        refuse(MW_NOT_FOUND, "no resource is named \"%s\"", name != NULL ? name : "");
    else if (handle == NULL)
        refuse(MW_UNAVAILABLE, "resource \"%s\" is not open: %s", name,
               resource->opener == 0 ? "its turn to open has not come" : "it has been closed");
    else if (runtime.stray && !resource->declared.shared && resource->opener != getpid())
        return reopen_in_stray(resource);
    return handle;
}
