/* input.h: lend the command's standard input to hosted actors, whose workers have none. */
#ifndef MW_PLAN_INPUT_H
#define MW_PLAN_INPUT_H

#include <ev.h>
#include <stdint.h>

struct input;
struct input_turn; /* one hosted call's place in the order of questions */

/* Listens in a private folder. NULL with errno. */
struct input *input_create(struct ev_loop *loop, const char *folder);

/* After every turn has ended. */
void input_destroy(struct input **inputp);

/* Where a worker sends its requests, which mwpool_kingpin_input.py describes. */
const char *input_address(const struct input *input);

/* Call these as a call starts, and as it ends or is cancelled. */
struct input_turn *input_join(struct input *input, uint64_t call);
void input_leave(struct input_turn **turnp);

#endif
