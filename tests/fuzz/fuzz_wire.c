/* fuzz_wire.c: a libFuzzer target for the scanner, the envelope and JSON. `make fuzz` runs it. */
#include <mwpool/json.h>
#include <stdio.h>
#include <stdlib.h>

#include "wire/scan.h"
#include "wire_properties.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const char *broken = wire_broken_property((struct span){(const char *)data, size});
    size_t packed_size = 0;
    char *packed = mw_json_to_msgpack((const char *)data, size, &packed_size, NULL);

    if (packed != NULL && scan_whole((struct span){packed, packed_size}, 0) != SCAN_DONE)
        broken = "JSON converts to one whole value";
    free(packed);
    if (broken != NULL) {
        fprintf(stderr, "broken property: %s\n", broken);
        abort();
    }
    return 0;
}
