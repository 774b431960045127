/* scripts.h: tell a script from the data files of a command, which it may well write. */
#ifndef MW_SUPERVISOR_CHILDREN_SCRIPTS_H
#define MW_SUPERVISOR_CHILDREN_SCRIPTS_H

#define SCRIPTS_PYTHON "[!.]*.py"

/* The glob for the names of all scripts in its language; NULL if this full path leads to none. */
const char *scripts_kind(const char *path);

#endif
