/* gateway_figures.h: the counts that a gateway keeps on its status page, for the router. */
#ifndef MW_WIRE_GATEWAY_FIGURES_H
#define MW_WIRE_GATEWAY_FIGURES_H

#include <stdatomic.h>
#include <stdint.h>

struct gateway_figures {
    _Atomic uint64_t connections;
    _Atomic uint64_t websockets;
    _Atomic uint64_t replies[1000]; /* by status */
};

#endif
