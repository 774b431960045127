/* migrations.c: the versions of the file. A step that has been released never changes: add another.
 * Times are milliseconds since 1970, and blobs are MessagePack. */
#include "services/jobs/sqlite/migrations.h"

#include "base/util.h"

/* clang-format off */
static const char version_1[] =
    "CREATE TABLE jobs ("
    "  seq INTEGER PRIMARY KEY,"
    "  id TEXT NOT NULL UNIQUE,"
    "  method TEXT NOT NULL,"
    "  state INTEGER NOT NULL,"
    "  submitted INTEGER NOT NULL,"
    "  due INTEGER," /* only while it is delayed */
    "  started INTEGER,"
    "  ended INTEGER," /* only once it has ended */
    "  retries INTEGER NOT NULL,"
    "  backoff INTEGER NOT NULL,"
    "  attempts INTEGER NOT NULL DEFAULT 0,"
    "  failures INTEGER NOT NULL DEFAULT 0," /* how many of its own retries it has used */
    "  losses INTEGER NOT NULL DEFAULT 0,"   /* and how many of its pool's */
    "  progress BLOB, error BLOB, result BLOB);"
    "CREATE INDEX jobs_by_state ON jobs (state);"
    "CREATE INDEX jobs_by_method ON jobs (state, method);"
    "CREATE INDEX jobs_by_submitted ON jobs (submitted);"
    "CREATE INDEX jobs_by_due ON jobs (due) WHERE due IS NOT NULL;"
    "CREATE INDEX jobs_by_ended ON jobs (ended) WHERE ended IS NOT NULL;"

    /* Apart, so that a change of state does not write large parameters again. In `params` the map
     * of kwargs, if the job has one, follows the array. */
    "CREATE TABLE inputs (seq INTEGER PRIMARY KEY, meta BLOB NOT NULL, params BLOB NOT NULL);"

    "CREATE TABLE counts (state INTEGER PRIMARY KEY, jobs INTEGER NOT NULL);"
    "INSERT INTO counts VALUES (0, 0), (1, 0), (2, 0), (3, 0), (4, 0), (5, 0);"
    "CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN"
    "  UPDATE counts SET jobs = jobs + 1 WHERE state = new.state; END;"
    "CREATE TRIGGER job_moved AFTER UPDATE OF state ON jobs BEGIN"
    "  UPDATE counts SET jobs = jobs - 1 WHERE state = old.state;"
    "  UPDATE counts SET jobs = jobs + 1 WHERE state = new.state; END;"
    "CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN"
    "  UPDATE counts SET jobs = jobs - 1 WHERE state = old.state;"
    "  DELETE FROM inputs WHERE seq = old.seq; END;"

    /* A row with no tag is a gap of `missed` events, or of an unknown number. */
    "CREATE TABLE events (seq INTEGER PRIMARY KEY AUTOINCREMENT, time INTEGER NOT NULL,"
    "  tag TEXT, missed INTEGER, data BLOB);"
    "CREATE INDEX events_by_time ON events (time);"

    /* Set while a store keeps events. One that finds it set knows that some may be missing. */
    "CREATE TABLE history (listening INTEGER NOT NULL);"
    "INSERT INTO history VALUES (0);";

/* Counts by method, since a caller may have only some methods in its reach. */
static const char version_2[] =
    "ALTER TABLE jobs ADD COLUMN lost_servers INTEGER NOT NULL DEFAULT 0;"
    "DROP TRIGGER job_added; DROP TRIGGER job_moved; DROP TRIGGER job_removed; DROP TABLE counts;"
    "CREATE TABLE counts (method TEXT NOT NULL, state INTEGER NOT NULL, jobs INTEGER NOT NULL,"
    "  PRIMARY KEY (method, state)) WITHOUT ROWID;"
    "INSERT INTO counts SELECT method, state, count(*) FROM jobs GROUP BY state, method;"
    "CREATE TRIGGER job_added AFTER INSERT ON jobs BEGIN"
    "  INSERT INTO counts VALUES (new.method, new.state, 1)"
    "    ON CONFLICT (method, state) DO UPDATE SET jobs = jobs + 1; END;"
    "CREATE TRIGGER job_moved AFTER UPDATE OF state ON jobs BEGIN"
    "  UPDATE counts SET jobs = jobs - 1 WHERE method = old.method AND state = old.state;"
    "  INSERT INTO counts VALUES (new.method, new.state, 1)"
    "    ON CONFLICT (method, state) DO UPDATE SET jobs = jobs + 1; END;"
    "CREATE TRIGGER job_removed AFTER DELETE ON jobs BEGIN"
    "  UPDATE counts SET jobs = jobs - 1 WHERE method = old.method AND state = old.state;"
    "  DELETE FROM inputs WHERE seq = old.seq; END;";
/* clang-format on */

const char *const migrations[] = {version_1, version_2};
const int migration_count = COUNT_OF(migrations);
