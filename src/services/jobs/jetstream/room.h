/* room.h: keep room in JetStream for the jobs that have been accepted. At a limit JetStream refuses
 * every write alike, so that no job could start, end or be cancelled. New jobs are therefore
 * refused some way short of it. */
#ifndef MW_SERVICES_JOBS_JETSTREAM_ROOM_H
#define MW_SERVICES_JOBS_JETSTREAM_ROOM_H

#include <sys/queue.h>

#include "services/jobs/jetstream/streams.h"

/* A new job's request for room. */
struct admission {
    /* Runs once, perhaps at once. With neither a `refusal` nor `trouble` in finding out, the job is
     * admitted, and room_release must follow. */
    void (*decided)(struct admission *admission, const char *refusal, const char *trouble);
    size_t record_size, entry_size;
    STAILQ_ENTRY(admission) link;
};

/* In the order in which they ask. */
void room_admit(struct admission *admission);

/* Its writes have been answered. */
void room_release(const struct admission *admission);

/* For a job that was accepted earlier. False while room is looked for, or made, so that it should
 * ask again shortly. */
bool room_make(enum stream_role role, size_t size);

/* Around each write to the bucket or the queue. */
void room_begin_write(enum stream_role role, size_t size);
void room_end_write(enum stream_role role, size_t size, const struct response *response);

/* Whether a write was refused for a stream's limit, which room_make can do something about. */
bool room_met_stream_limit(const struct response *response);

/* Or for that of the account or the NATS server. */
bool room_met_any_limit(const struct response *response);

/* Whether a write has just met one of those two, so that a job which started now might not be able
 * to end. */
bool room_is_exhausted(void);

/* The largest record that can be stored. */
size_t room_record_max(void);

/* Why new jobs are refused, or NULL. */
const char *room_trouble(void);

/* Inspects the streams, if it is time to. */
void room_tend(void);

#endif
