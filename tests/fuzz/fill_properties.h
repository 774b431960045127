/* fill_properties.h: what must hold when tokens or contexts are filled into any bytes at all. */
#ifndef MW_TESTS_FILL_PROPERTIES_H
#define MW_TESTS_FILL_PROPERTIES_H

#include "base/buf.h"

/* NULL, or the property that this input breaks. Its first line is a value, and the rest the text.
 */
const char *fill_broken_property(struct span input);

#endif
