/* progress.c: draw the progress line. */
#include "cli/progress.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/text.h"

#define BAR "####################"
#define ERASE_TO_END "\033[K"
#define REDRAW_EVERY (100 * MILLISECOND)

void progress_start(struct progress *progress, int input_fd)
{
    const char *terminal = getenv("TERM");
    const off_t position = lseek(input_fd, 0, SEEK_CUR);
    struct stat file;

    *progress = (struct progress){.started_ns = clock_now_ns(), .due_ns = NEVER};
    if (isatty(STDERR_FILENO) && !isatty(input_fd) && terminal != NULL &&
        strcmp(terminal, "dumb") != 0)
        progress->due_ns = progress->started_ns + REDRAW_EVERY;
    if (fstat(input_fd, &file) == 0 && S_ISREG(file.st_mode) && position >= 0 &&
        position < file.st_size)
        progress->bytes_total = (uint64_t)(file.st_size - position);
}

void progress_add_bar(struct buf *line, double share)
{
    const int width = (int)strlen(BAR);

    buf_printf(line, "[%-*.*s] %3d%%  ", width, (int)(share * width), BAR, (int)(share * 100));
}

static void describe(const struct progress *progress, struct buf *line)
{
    const double seconds = clock_seconds(MAX(clock_now_ns() - progress->started_ns, 1));
    double share = 0;

    if (progress->bytes_total > 0) {
        share = MIN((double)progress->bytes_done / (double)progress->bytes_total, 1.0);
        progress_add_bar(line, share);
    }
    buf_printf(line, "%" PRIu64 " done, %" PRIu64 " failed, %.1f/s", progress->done,
               progress->failed, (double)progress->done / seconds);
    if (share > 0 && share < 1) {
        int64_t left = (int64_t)MIN(seconds / share - seconds + 1, 1e9);

        buf_printf(line, ", %s left", text_duration(left * SECOND).text);
    }
}

void progress_show(struct progress *progress, const char *line)
{
    struct winsize screen = {0};

    if (ioctl(STDERR_FILENO, TIOCGWINSZ, &screen) != 0 || screen.ws_col == 0)
        screen.ws_col = 80;
    fprintf(stderr, "\r%.*s" ERASE_TO_END, (int)text_prefix(span_of(line), screen.ws_col - 1U).size,
            line);
    progress->visible = true;
    progress->due_ns = clock_now_ns() + REDRAW_EVERY;
}

static void draw(struct progress *progress)
{
    struct buf line = {0};

    describe(progress, &line);
    progress_show(progress, buf_text(&line));
    buf_release(&line);
}

void progress_update(struct progress *progress)
{
    if (clock_now_ns() >= progress->due_ns)
        draw(progress);
}

void progress_hide(struct progress *progress)
{
    if (progress->visible)
        fputs("\r" ERASE_TO_END, stderr);
    progress->visible = false;
}

void progress_finish(struct progress *progress)
{
    if (progress->due_ns == NEVER)
        return;
    draw(progress);
    fputs("\n", stderr);
}
