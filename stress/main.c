/* main.c: mwpool-stress. Runs one scenario, and reports on it. */
#include <errno.h>
#include <signal.h>
#include <sys/resource.h>

#include "report.h"
#include "scenario.h"
#include "setup.h"
#include "stats.h"

/* If this fails, the connection that does not fit says so. */
static void raise_file_limit(void)
{
    struct rlimit limit;

    if (getrlimit(RLIMIT_NOFILE, &limit) == 0) {
        limit.rlim_cur = limit.rlim_max;
        (void)setrlimit(RLIMIT_NOFILE, &limit);
    }
}

/* Appending keeps an earlier report until there is a new one. */
static void check_report_path(void)
{
    FILE *page = fopen(run.options.report, "ae");

    if (page == NULL || fclose(page) != 0)
        run_abort(STATUS_USAGE, "cannot write %s: %s", run.options.report, strerror(errno));
}

static bool write_page(json_t *root)
{
    FILE *page = fopen(run.options.report, "we");

    if (page == NULL)
        return false;
    report_html(page, root);

    const bool is_whole = !ferror(page);
    return fclose(page) == 0 && is_whole;
}

static bool publish(json_t *root)
{
    if (run.options.json) {
        json_dumpf(root, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(9));
        putchar('\n');
    } else {
        report_text(stdout, root);
    }
    if (fflush(stdout) == 0 && !ferror(stdout) && (run.options.report == NULL || write_page(root)))
        return true;
    fprintf(stderr, "mwpool-stress: cannot write the report: %s\n", strerror(errno));
    return false;
}

int main(int argc, char **argv)
{
    options_parse(&run.options, argc, argv);
    (void)signal(SIGCHLD, SIG_DFL); /* if it is ignored, no exit status can be had */
    raise_file_limit();
    if (run.options.report != NULL)
        check_report_path();
    run_init();
    requests_init();
    if (run.options.scenario->drive != NULL)
        run.options.scenario->drive();
    else
        run_default();
    requests_finish();
    run_finish();
    if (stats_have_passed())
        setup_remove();

    json_t *root = stats_to_json();
    const bool is_published = publish(root);
    json_decref(root);
    if (!stats_have_passed())
        return STATUS_FAILED;
    return is_published ? STATUS_PASSED : STATUS_USAGE;
}
