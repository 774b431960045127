/* waiting.h: see from outside whether a program waits for its input. So it need not say that it is
 * ready, and is sent no message that it might not expect. */
#ifndef MW_STDIO_WAITING_H
#define MW_STDIO_WAITING_H

#include <stdbool.h>

/* From the weakest finding to the strongest. */
enum waiting {
    WAITING_NOT,
    WAITING_UNKNOWN, /* /proc does not say */
    WAITING_LISTENS, /* through epoll, whatever else it is doing */
    WAITING_BLOCKS,  /* a thread is in read, poll or select */
};

/* The strongest among this worker's descendants. `pipe` is our end of the program's input. */
enum waiting waiting_for(int pipe);

/* Whether no thread of any of them runs, or waits for the disk. */
bool waiting_at_rest(void);

#endif
