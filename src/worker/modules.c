/* modules.c: load modules, which are never unloaded. Runs in the template, or without
 * preloading in each worker. */
#include "worker/modules.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "base/alloc.h"
#include "base/versioned.h"
#include "channel/evidence.h"
#include "worker/runtime.h"

static struct mw_module *modules;
static size_t module_count;
static bool loading;

bool modules_admit(const char *function)
{
    if (loading && runtime_on_main_thread())
        return true;
    refuse(MW_DENIED, "%s can be used only while the code loads, on the main thread", function);
    return false;
}

/* A host may have loaded this runtime privately, and modules must find its functions. */
static void export_runtime(void)
{
    Dl_info self;

    if (runtime.host.load != NULL && dladdr(&runtime, &self) != 0)
        (void)dlopen(self.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

/* The lists' entries have the sizes that the module was compiled with, and begin with a name. */
static const void *entry_at(const void *list, size_t entry_size, size_t index)
{
    const char *const *name;

    if (list == NULL)
        return NULL;
    name = (const void *)((const char *)list + index * entry_size);
    return *name != NULL ? name : NULL;
}

static bool declare(const struct mw_module *module)
{
    const void *entry;

    for (size_t i = 0; (entry = entry_at(module->methods, module->method_size, i)) != NULL; i++) {
        if (!mw_add_method(entry, module->method_size))
            return false;
    }
    for (size_t i = 0; (entry = entry_at(module->resources, module->resource_size, i)) != NULL;
         i++) {
        if (!mw_add_resource(entry, module->resource_size))
            return false;
    }
    return true;
}

static bool load_module(const char *path)
{
    void *library = dlopen(path, RTLD_NOW | RTLD_LOCAL);

    if (library == NULL) {
        const char *why = dlerror();
        size_t size = strlen(path);

        mw_boot_error("%s",
                      strncmp(why, path, size) == 0 && why[size] == ':' ? why + size + 2 : why);
        return false;
    }
    evidence_keep_file(path);

    const struct mw_module *table = dlsym(library, "mw_module");
    if (table == NULL || table->size < offsetof(struct mw_module, resources) ||
        table->method_size == 0 || table->resource_size == 0) {
        mw_boot_error("it has no table of methods; define one with MW_MODULE");
        return false;
    }
    modules = xreallocarray(modules, module_count + 1, sizeof(*modules));

    struct mw_module *module = &modules[module_count++];
    const char *fault = VERSIONED_COPY(module, table);
    if (fault != NULL) {
        mw_boot_error("cannot read its table: %s", fault);
        return false;
    }
    return declare(module) && (module->load == NULL || module->load()) && !boot_has_failed();
}

/* Only a reload deploys, so a file that has been replaced since is loaded from the one that the
 * supervisor has kept. Otherwise its own path is better: $ORIGIN and debuggers go by that. */
static const char *choose_file(const char *path, const char *kept_path)
{
    struct stat now, kept;

    if (stat(kept_path, &kept) != 0 ||
        (stat(path, &now) == 0 && now.st_dev == kept.st_dev && now.st_ino == kept.st_ino))
        return path;
    return kept_path;
}

static char *setting_item(const char *name, uint32_t index)
{
    msgpack_object_str text = mw_setting(name).via.array.ptr[index].via.str;

    return xmemdup(text.ptr, text.size);
}

static bool load_c_modules(void)
{
    msgpack_object paths = mw_setting("modules");
    bool ok = true;

    for (uint32_t i = 0; ok && paths.type == MSGPACK_OBJECT_ARRAY && i < paths.via.array.size;
         i++) {
        char *path = setting_item("modules", i);
        char *kept_path = setting_item("kept_modules", i);

        runtime_step("loading module %s", basename(path));
        export_runtime();
        ok = load_module(choose_file(path, kept_path));
        runtime_leave_if_stray();
        if (!ok)
            boot_blame("cannot load module %s", path);
        free(kept_path);
        free(path);
    }
    return ok;
}

static bool load_host_code(bool may_fork)
{
    if (runtime.host.load == NULL)
        return true;
    runtime_step("loading the code");

    bool ok = runtime.host.load(may_fork);
    runtime_leave_if_stray();
    if (!ok && !boot_has_failed())
        boot_blame("the code did not load");
    return !boot_has_failed();
}

bool modules_load(bool may_fork)
{
    loading = true;
    bool ok = load_c_modules() && load_host_code(may_fork);
    loading = false;
    return ok;
}

void modules_tell_draining(void)
{
    static bool told;

    for (size_t i = 0; !told && i < module_count; i++) {
        if (modules[i].draining != NULL)
            modules[i].draining();
        runtime_leave_if_stray();
    }
    told = true;
}

bool modules_are_drained(void)
{
    for (size_t i = 0; i < module_count; i++) {
        if (modules[i].drained != NULL && !modules[i].drained())
            return false;
    }
    return true;
}
