/* fuzz_plan.c: a libFuzzer target for tokens, contexts and the reading of plans. `make fuzz-plan`
 * runs it. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#include "fill_properties.h"
#include "plan/script.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static bool parses_or_says_why(const char *name, struct span input)
{
    struct script_fault fault = {0};
    struct buf text = {0};

    buf_append(&text, input.data, input.size);

    json_t *root = script_parse(name, &text, NULL, NULL, &fault);
    bool is_one_or_other = (root != NULL) != (fault.cause[0] != '\0');
    json_decref(root);
    buf_release(&text);
    return is_one_or_other;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const struct span input = {(const char *)data, size};
    const char *broken = fill_broken_property(input);

    if (!parses_or_says_why("a.json", input) || !parses_or_says_why("a.yaml", input))
        broken = "a file gives either a value or a cause";
    if (broken != NULL) {
        fprintf(stderr, "broken property: %s\n", broken);
        abort();
    }
    return 0;
}
