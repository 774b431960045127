/* faults.h: kill and stop the server's processes from outside. Each function is false if it found
 * no victim, and otherwise records what it did, so that the checker can allow for it. */
#ifndef MW_STRESS_FAULTS_H
#define MW_STRESS_FAULTS_H

#include <stdbool.h>

/* The signal is SIGKILL or SIGSTOP. */
bool faults_signal_worker(int signal_number);
bool faults_signal_template(int signal_number);
bool faults_signal_router(int signal_number);

#endif
