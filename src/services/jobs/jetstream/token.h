/* token.h: 32 hexadecimal digits that nobody else has. libnats can make such names too, but starts
 * its threads to do so, which only the courier may. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_TOKEN_H
#define MW_SERVICES_JOBS_JETSTREAM_TOKEN_H

struct token {
    char text[33];
};

struct token token_create(void);

#endif
