/* havoc.h: kill and stop the server's processes from outside. Each function is false if it found
 * no victim, and otherwise records what it did, so that the judge can allow for it. */
#ifndef MW_STRESS_HAVOC_H
#define MW_STRESS_HAVOC_H

#include <stdbool.h>

/* The signal is SIGKILL or SIGSTOP. */
bool havoc_worker(int signal_number);
bool havoc_template(int signal_number);
bool havoc_router(int signal_number);

#endif
