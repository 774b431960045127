/* file.h: read a small file whole, and turn a file's bytes into text whichever editor saved it.
 * Each function returns NULL, or a clause that says why it cannot: "it is a folder". */
#ifndef MW_BASE_FILE_H
#define MW_BASE_FILE_H

#include "base/buf.h"

/* Fills the empty `bytes` from a file of at most `limit`. Only a regular file will do: a reload
 * reads it again, and must not wait for a pipe's writer. */
const char *file_read(const char *path, size_t limit, struct buf *bytes);

/* The same from an open descriptor of any kind, which may block. */
const char *file_read_rest(int fd, size_t limit, struct buf *bytes);

/* file_read, and then file_decode. */
const char *file_read_text(const char *path, size_t limit, struct buf *text);

/* Takes off a byte order mark, turns UTF-16 that has one into UTF-8, and refuses NUL. Line ends and
 * all other bytes stay as they are. */
const char *file_decode(struct buf *file);

/* For input that comes in pieces. Zero it to start. */
struct file_decoder {
    bool started;
    const char *utf16; /* iconv's name for the byte order; NULL if nothing is converted */
};

/* Moves all that can be decoded yet from `bytes` to the end of `text`. */
const char *file_decode_piece(struct file_decoder *decoder, struct buf *bytes, bool is_last,
                              struct buf *text);

#endif
