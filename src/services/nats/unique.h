/* unique.h: 32 hexadecimal digits that nobody else has. libnats can make such names too, but starts
 * its threads to do so, which only the I/O thread may. */
#ifndef MW_SERVICES_NATS_UNIQUE_H
#define MW_SERVICES_NATS_UNIQUE_H

struct unique {
    char text[33];
};

struct unique unique_create(void);

#endif
