/* reservations.c: have the router keep a worker for a job. A job waits for a worker, a rate or its
 * turn among calls only in this way, and so while it is still stored as queued. */
#include "services/jobs/engine/reservations.h"

#include <mwpool/service.h>

#include "services/jobs/engine/verdict.h"

/* The worker serves nothing meanwhile, so this is longer only where jobs would else never start. */
#define HOLD_MIN_MS 100
#define HOLD_MAX_MS 30000
#define SHORTLY_NS (5 * MILLISECOND)

static int64_t hold_ms = HOLD_MIN_MS;
static size_t awaited_count;
static int64_t last_asked_ns;

static void refuse(struct reservation *reservation, enum mw_code code)
{
    const bool proves_paced = code == MW_OVERLOADED && !reservation->was_paced;
    const struct job_event refusal = {JOB_ANSWER, .code = code};

    reservation->call = 0;
    reservation->pause_ms = proves_paced ? 0 : MAX(job_pause_ms(&refusal), 1);
    if (proves_paced)
        scheduler_set_paced(reservation->slot, true);
    scheduler_report(reservation->slot, false,
                     proves_paced ? 0 : clock_now_ns() + reservation->pause_ms * MILLISECOND);
    scheduler_return(&reservation->slot);
    reservation->done(reservation, false);
}

static void on_answer(void *context, const struct mw_answer *answer)
{
    struct reservation *reservation = context;

    awaited_count -= !reservation->was_paced;
    if (mw_answer_code(answer) != MW_OK) {
        refuse(reservation, mw_answer_code(answer));
        return;
    }
    const msgpack_object *is_paced = mw_answer_result(answer);
    scheduler_set_paced(reservation->slot, is_paced != NULL && is_paced->via.boolean);
    scheduler_seat(&reservation->slot);
    reservation->granted_ns = clock_now_ns();
    reservation->done(reservation, true);
}

void reservation_ask(struct reservation *reservation,
                     void (*done)(struct reservation *reservation, bool is_granted))
{
    const struct mw_service_reservation what = {
        .method = scheduler_method(reservation->slot),
        .hold_ms = hold_ms,
        .paced = scheduler_is_paced(reservation->slot),
    };

    reservation->done = done;
    reservation->was_paced = what.paced;
    if (mw_service_reserve(&what, on_answer, reservation, &reservation->call) != MW_OK) {
        refuse(reservation, MW_UNAVAILABLE);
        return;
    }
    awaited_count += !what.paced;
    last_asked_ns = clock_now_ns();
}

void reservation_withdraw(const struct reservation *reservation)
{
    (void)mw_call_cancel(reservation->call);
}

uint64_t reservation_use(struct reservation *reservation)
{
    if (reservation->call == 0)
        return 0;
    reservation->held_ns = clock_now_ns() - reservation->granted_ns;
    if (reservation->held_ns < HOLD_MIN_MS * MILLISECOND / 4)
        hold_ms = HOLD_MIN_MS;
    return reservation->call;
}

void reservation_note_start(struct reservation *reservation)
{
    reservation->call = 0;
}

/* The grant may have lain unread through one sync, and the claim have taken another. */
void reservation_note_miss(const struct reservation *reservation)
{
    hold_ms = CLAMP(4 * reservation->held_ns / MILLISECOND, hold_ms, HOLD_MAX_MS);
}

void reservation_release(struct reservation *reservation)
{
    if (reservation->call != 0)
        mw_service_release(reservation->call);
    reservation->call = 0;
    scheduler_return(&reservation->slot);
}

bool reservations_come_shortly(void)
{
    return awaited_count > 0 && clock_now_ns() - last_asked_ns < SHORTLY_NS;
}
