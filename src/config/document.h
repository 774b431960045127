/* document.h: read YAML within fixed limits, for the settings and for plans. What a plain scalar
 * or a repeated key means is left to them, since Kingpin's YAML is not ours. */
#ifndef MW_CONFIG_DOCUMENT_H
#define MW_CONFIG_DOCUMENT_H

#include <msgpack.h>

#include "base/buf.h"

enum node_kind {
    NODE_SCALAR,
    NODE_LIST,
    NODE_MAP,
};

struct document_node {
    enum node_kind kind;
    unsigned line;
    unsigned anchor; /* from 1, the same in an anchored node and its aliases; else 0 */
    bool quoted;     /* a string, whatever it looks like */
    bool merges;     /* the key `<<`, whose value is always a list of maps or of tagged values */
    char *text;
    const char *tag;                   /* the NAME of a local tag !NAME, or NULL */
    const struct document_node *first; /* a list's items; a map's keys and values in turn */
    const struct document_node *next;
};

/* An alias shares its anchor's items, but counts as a copy, since later steps make one. */
struct document_rules {
    unsigned depth_max;
    size_t values_max;
    size_t bytes_max;
    bool local_tags;
};

struct document {
    /* For each YAML document in the text, a list whose one item is its value. */
    const struct document_node *first;
    unsigned anchors;

    unsigned problem_line;
    char problem[256];
};

/* Reads UTF-8 text into nodes that live in `memory`. False fills in the problem. */
bool document_read(struct document *document, struct span text, const struct document_rules *rules,
                   msgpack_zone *memory);

/* Adds to a complaint what its reader could not see in an editor. */
void document_mention_invisibles(struct span text, struct buf *why);

#endif
