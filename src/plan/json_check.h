/* json_check.h: whether Python's parser, and so Kingpin, would take some text for JSON. */
#ifndef MW_PLAN_JSON_CHECK_H
#define MW_PLAN_JSON_CHECK_H

#include "base/buf.h"

bool json_check(struct span text);

#endif
