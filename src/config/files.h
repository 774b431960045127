/* files.h: as file_read and file_read_text, for the files that a reload reads again. */
#ifndef MW_CONFIG_FILES_H
#define MW_CONFIG_FILES_H

#include "base/buf.h"

const char *files_read(const char *path, size_t limit, struct buf *bytes);
const char *files_read_text(const char *path, size_t limit, struct buf *text);

#endif
