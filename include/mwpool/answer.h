/* answer.h: what a call returns and what a subscription delivers, in a client or in a handler.
 * Whatever an accessor returns lives as long as its answer or event. Values are decoded on first
 * use, so use each answer or event from one thread at a time. */
#ifndef MWPOOL_ANSWER_H
#define MWPOOL_ANSWER_H

#include <msgpack.h>
#include <mwpool/error.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct mw_answer;
struct mw_event;

/* Both only lend their second argument; copy it to keep it. */
typedef void mw_answer_callback(void *context, const struct mw_answer *answer);
typedef void mw_event_callback(void *context, const struct mw_event *event);

/* MW_OK, or why the call failed. A code that this version does not know reads as MW_HANDLER. */
MW_PUBLIC enum mw_code mw_answer_code(const struct mw_answer *answer);

/* False guarantees that the handler never ran and never will. */
MW_PUBLIC bool mw_answer_started(const struct mw_answer *answer);

/* Whether this is an item of a stream, which reads as a result does. The answer is still to come.
 */
MW_PUBLIC bool mw_answer_is_item(const struct mw_answer *answer);

/* The result. NULL if the call failed, or if there is no memory to decode it. */
MW_PUBLIC const msgpack_object *mw_answer_result(const struct mw_answer *answer);

/* The result, or the whole error map, as MessagePack. One of the two is NULL, with size 0. */
MW_PUBLIC const void *mw_answer_result_bytes(const struct mw_answer *answer, size_t *size);
MW_PUBLIC const void *mw_answer_error_bytes(const struct mw_answer *answer, size_t *size);

/* A sentence for a person; "" after a success. */
MW_PUBLIC const char *mw_answer_message(const struct mw_answer *answer);

/* The other members of an error; NULL or 0 where it has none. */
MW_PUBLIC const char *mw_answer_request(const struct mw_answer *answer);
MW_PUBLIC const char *mw_answer_incident(const struct mw_answer *answer);
MW_PUBLIC const char *mw_answer_type(const struct mw_answer *answer);
MW_PUBLIC const char *mw_answer_traceback(const struct mw_answer *answer);
MW_PUBLIC const msgpack_object *mw_answer_data(const struct mw_answer *answer);
MW_PUBLIC unsigned mw_answer_attempts(const struct mw_answer *answer);
MW_PUBLIC unsigned mw_answer_status(const struct mw_answer *answer); /* as in mw_failure */

/* Never NULL: with no memory left, the copy is an MW_OVERLOADED error that says so. */
MW_PUBLIC struct mw_answer *mw_answer_copy(const struct mw_answer *answer);
MW_PUBLIC void mw_answer_free(struct mw_answer *answer); /* accepts NULL */

/* After a lost connection nobody knows how many events went by. */
#define MW_MISSED_UNKNOWN UINT64_MAX

/* 0 for an event. Otherwise this stands for a gap of that many events at this place in the
 * order; its tag is "" and its data nil. */
MW_PUBLIC uint64_t mw_event_missed(const struct mw_event *event);
MW_PUBLIC const char *mw_event_tag(const struct mw_event *event);

/* NULL only if there is no memory to decode it. */
MW_PUBLIC const msgpack_object *mw_event_data(const struct mw_event *event);
MW_PUBLIC const void *mw_event_data_bytes(const struct mw_event *event, size_t *size);

MW_PUBLIC struct mw_event *mw_event_copy(const struct mw_event *event); /* NULL: no memory */
MW_PUBLIC void mw_event_free(struct mw_event *event);                   /* accepts NULL */

#ifdef __cplusplus
}
#endif

#endif
