/* document.h: read YAML into the tree. */
#ifndef MW_CONFIG_DOCUMENT_H
#define MW_CONFIG_DOCUMENT_H

#include "config/node.h"

#define DOCUMENT_BYTES_MAX (4 * MIB)

/* Sets the root, unless the text holds no value. Aliases and merge keys become copies. */
bool document_parse(struct tree *tree, struct span text, struct origin origin);

/* Adds to a complaint what its reader could not see in an editor. */
void document_mention_invisibles(struct span text, struct buf *why);

#endif
