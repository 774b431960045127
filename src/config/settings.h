/* settings.h: the one table behind the file, the flags and the reference, and how it is read. */
#ifndef MW_CONFIG_SETTINGS_H
#define MW_CONFIG_SETTINGS_H

#include "config/config.h"
#include "config/node.h"

#define FLAG_POOL "default" /* that the flags of `serve` describe */

struct setting;

/* One setting's value on its way into a struct. */
struct reading {
    struct tree *tree;
    const struct setting *setting;
    const struct node *node;
    void *field;
};

enum value_shape {
    SHAPE_PLAIN, /* one scalar */
    SHAPE_LIST,  /* a lone item may stand for a list of one */
    SHAPE_MAP,
    SHAPE_ANY,
};

/* Stores a number in `field`, in the type's own form, and gives its magnitude for comparing. */
typedef const char *number_parser(const char *text, void *field, double *magnitude);

struct value_type {
    const char *name; /* for the reference */
    enum value_shape shape;
    bool (*read)(const struct reading *reading);
    bool (*read_item)(const struct reading *item); /* in place of `read`, for each item */
    number_parser *parse;                          /* for a number */
    const char *const *words;                      /* for a choice; a NULL ends them */
};

struct setting {
    const char *name;
    const struct value_type *type;
    size_t offset;
    const char *initial; /* the default, as the file would spell it; or NULL */
    const char *doc;
    const char *least; /* the bounds of a number, spelled the same way */
    const char *most;
    bool zero_is_off;   /* 0 is allowed too */
    size_t mark_offset; /* of a bool that says that it was set; 0 if there is none */
};

/* The settings of one kind of struct. */
struct section {
    const char *name;
    const struct setting *settings;
    size_t count;
    const char *place; /* where in the file they belong */
};

extern const struct section section_server, section_listener, section_nats, section_pool,
    section_method, section_stdio, section_jobs;
extern const struct section *const sections[]; /* up to a NULL */

/* values.c */
extern const struct value_type type_bool, type_count, type_duration, type_size, type_rate,
    type_workers, type_path, type_folder, type_globs, type_log_format, type_log_level, type_errors,
    type_auth, type_user, type_interface;
/* listeners.c */
extern const struct value_type type_listeners, type_endpoint, type_mode, type_group,
    type_secret_key, type_client_keys, type_method_name, type_reply_file;
/* gateway.c */
extern const struct value_type type_tokens, type_certificate, type_private_key;
/* sites.c */
extern const struct value_type type_networks, type_script_name, type_log_file;
/* bridge.c */
extern const struct value_type type_nats, type_nats_servers, type_text, type_file_name;
/* pools.c */
extern const struct value_type type_pools, type_modules, type_commands, type_python, type_web,
    type_interpreter, type_environment, type_methods;
/* stdio.c */
extern const struct value_type type_stdio, type_command, type_method_names;
/* jobs.c */
extern const struct value_type type_jobs, type_tag_globs;
/* encode.c */
extern const struct value_type type_any;

const struct setting *section_find(const struct section *section, const char *name);

/* Fills `object` from `map`, and the rest with the defaults. */
bool section_read(struct tree *tree, const struct section *section, const struct node *map,
                  void *object);

/* Refuses a key that neither section has, with the best advice there is. `other` may be NULL. */
bool section_refuse_key(struct tree *tree, const struct node *key, const struct section *section,
                        const struct section *other);

/* Refuses with the setting's name and, if it is a scalar, its value before the message. */
bool reading_refuse(const struct reading *reading, const char *format, ...) PRINTF_LIKE(2, 3);

/* Calls `read` for each item of a list or a map, with that item as the node. */
bool reading_each(const struct reading *reading, bool (*read)(const struct reading *item));

/* The node's text; or NULL, and refused, if it is empty, null or no scalar. */
const char *reading_text(const struct reading *reading);

/* The same as a full path. */
char *reading_path(const struct reading *reading);

/* The same for a file of the server's own, which stays where it was made. */
char *reading_own_path(const struct reading *reading);

/* What `read` gives for the file at that path, with a NUL after it; or NULL data, and refused. */
struct span reading_file(const struct reading *reading, size_t limit,
                         const char *(*read)(const char *path, size_t limit, struct buf *bytes));

/* Refuses a `name` that no request could carry. */
bool reading_check_method(const struct reading *reading, const char *name);

/* Once both `user` and `user_group` have been read. */
bool user_complete(struct tree *tree, struct config_user *user);

/* Adds a copy. */
void strings_add(struct tree *tree, struct strings *strings, const char *item);
bool strings_have(const struct strings *strings, const char *item);

/* Appends them as one member of a map. */
void strings_pack(struct buf *out, const char *key, const struct strings *strings);

/* services.c. `number` counts the services of this module from 1. Takes over the encoded
 * `settings`. The pointer lasts until the next call. */
struct config_pool *services_add(struct tree *tree, struct config *config, const char *module,
                                 uint32_t number, struct buf *settings);

/* Refuses a setting that is in `map` though it does not apply. */
bool section_only_with(struct tree *tree, const struct node *map, const char *key, bool applies,
                       const char *condition);

/* sites.c. The first checks a listener that has been read, with or without `web`. The second joins
 * each site's listeners to its pool. */
bool sites_check_listener(struct tree *tree, const struct node *map,
                          struct config_listener *listener);
bool sites_complete(struct tree *tree, struct config *config);

/* gateway.c */
void gateway_add_services(struct tree *tree, struct config *config);

/* bridge.c. The first checks a nats:// listener that has been read, and fills in the rest. */
bool bridge_complete(struct tree *tree, const struct node *map, struct config_listener *listener);
void bridge_add_services(struct tree *tree, struct config *config);

/* jobs.c. Adds the store's pool, if this build has a store. The state folder must be known. */
bool jobs_add_store(struct tree *tree, struct config *config);
void jobs_make_room(const struct config *config, struct config_pool *pool); /* for job.* calls */

/* executor.c. In place of the state folder and the services. */
bool executor_complete(struct tree *tree, struct config *config, const struct strings *python);

/* flags.c, and for `mwpool web` web_flags.c. Lays the flags over the tree, whose root is a map. */
bool flags_apply(struct tree *tree, const struct config_source *source);
bool web_flags_apply(struct tree *tree, const struct config_source *source);

/* One flag of `serve`, for the pool of this name. */
bool flags_apply_one(struct tree *tree, const struct config_source *source,
                     const struct config_flag *given, const char *pool);
bool flags_names_code(const struct config_flag *given);

/* running.c. Takes back the changes that need a restart, and names them. False, and refused, for
 * one that cannot be taken back. */
bool running_keep_fixed(struct tree *tree, struct config *config, const struct config *running);

#endif
