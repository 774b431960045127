/* paths.h: find the files that come with the mwpool program, in the build tree or installed. */
#ifndef MW_BASE_PATHS_H
#define MW_BASE_PATHS_H

#include <stdbool.h>

/* Call once at start: after an upgrade on disk the executable no longer has a name. False with
 * errno if /proc does not say where it is. */
bool paths_init(void);

/* These are full paths; whether the file is there is for its user to find out and report. */
const char *paths_prefix(void);         /* the folder above the one that holds this program */
const char *paths_template(void);       /* the program mwpool-template */
const char *paths_python_runtime(void); /* the folder that holds boot.py */

/* The Python that became this program, as a wheel's command and `python -m mwpool` do, or NULL. */
const char *paths_launching_python(void);

/* The program mwpool-nats. The caller frees it. */
char *paths_relay(void);

/* The .so of a built-in module. A name with a slash is a path already. The caller frees it. */
char *paths_module(const char *name);

/* `path` as seen from `folder`, with symbolic links left alone. The caller frees it. */
char *paths_join(const char *folder, const char *path);

/* Where to make a temporary folder that is to hold sockets: $TMPDIR if that will do, or /tmp. */
const char *paths_temporary(void);

/* Removes a folder and all in it that can be, but follows no link and enters no other file system.
 * False with errno. */
bool paths_remove_tree(const char *path);

/* Visits each entry whose name matches. A folder that cannot be read has none. */
void paths_visit(const char *folder, const char *glob, void (*visit)(const char *path));

#endif
