/* folder.h: the temporary folder of a private pool. */
#ifndef MW_PLAN_FOLDER_H
#define MW_PLAN_FOLDER_H

struct folder {
    char *path;
    int lock_fd;
};

/* Also removes the folders of this user's commands that were killed. NULL with errno. */
struct folder *folder_create(void);

/* Removes it, with all that it holds. */
void folder_destroy(struct folder **folderp);

#endif
