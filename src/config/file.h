/* file.h: read a small file whole. */
#ifndef MW_CONFIG_FILE_H
#define MW_CONFIG_FILE_H

#include "base/buf.h"

/* Appends the file to `out`. Returns NULL, or a clause that says why it cannot be read. Only a
 * regular file will do: a reload reads it again, and must not wait for a pipe's writer. */
const char *config_read_file(const char *path, size_t limit, struct buf *out);

#endif
