/* folder.h: the temporary folder of a private pool. */
#ifndef MW_PLAN_FOLDER_H
#define MW_PLAN_FOLDER_H

#include <stdbool.h>

struct folder {
    char *path; /* NULL while there is none */
    int lock_fd;
};

/* Also removes the folders of this user's commands that were killed. False with errno. */
bool folder_create(struct folder *folder);

/* Removes it, with all that it holds. */
void folder_remove(struct folder *folder);

#endif
