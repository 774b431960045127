/* error.h: the reasons for which a request can fail. */
#ifndef MWPOOL_ERROR_H
#define MWPOOL_ERROR_H

#ifdef __cplusplus
extern "C" {
#endif

#define MW_PUBLIC __attribute__((visibility("default")))

/* The numbers are fixed; new codes go at the end. */
enum mw_code {
    MW_OK,
    MW_BAD_REQUEST,  /* malformed, or the arguments do not fit the method */
    MW_TOO_LARGE,    /* past max_message or the nesting limit */
    MW_NOT_FOUND,    /* no such method */
    MW_DENIED,       /* not allowed on this listener */
    MW_OVERLOADED,   /* the queue is full, or the wait passed queue_timeout */
    MW_UNAVAILABLE,  /* stopping, unable to boot, or not reachable */
    MW_QUARANTINED,  /* known to kill workers */
    MW_DEADLOCK,     /* every worker that could take the call waits for it */
    MW_TIMEOUT,      /* a deadline passed */
    MW_CANCELLED,    /* the caller gave up */
    MW_WEDGED,       /* this request held its worker too long */
    MW_CRASHED,      /* its worker died running it */
    MW_WORKER_LOST,  /* its worker was lost to something else */
    MW_HANDLER,      /* the handler's own error */
    MW_DISCONNECTED, /* the connection went before the answer came */
};

/* The code as the wire spells it, such as "worker_lost". */
MW_PUBLIC const char *mw_code_name(enum mw_code code);

#ifdef __cplusplus
}
#endif

#endif
