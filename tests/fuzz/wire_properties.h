/* wire_properties.h: what must hold for any bytes at all. The fuzzer and the seeded tests share it.
 */
#ifndef MW_TESTS_WIRE_PROPERTIES_H
#define MW_TESTS_WIRE_PROPERTIES_H

#include "base/buf.h"

/* NULL, or the property that `input` breaks. */
const char *wire_broken_property(struct span input);

#endif
