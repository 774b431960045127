/* faults.h: kill and stop the server's processes from outside. Each function is false if it found
 * no victim, and otherwise records what it did, so that the checker can allow for it. */
#ifndef MW_STRESS_FAULTS_H
#define MW_STRESS_FAULTS_H

#include <stdbool.h>
#include <stdint.h>

/* The signal is SIGKILL or SIGSTOP. */
bool faults_signal_worker(int signal_number);
bool faults_signal_template(int signal_number);
bool faults_signal_router(int signal_number);

/* Whether to kill or to stop, by chance. */
int faults_any_signal(uint32_t kills_for_each_stop);

#endif
