/* top.c: `mwpool top` keeps the status page up to date on a terminal. */
#include <curses.h>
#include <locale.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/units.h"
#include "cli/remote.h"
#include "cli/status.h"
#include "cli/view.h"

#define INTERVAL_MIN (50 * MILLISECOND)
#define CALL_TIMEOUT (2 * SECOND) /* keys wait for the call, so it is short */

enum {
    PAGE_COLUMNS = 512, /* how far the view can be moved to the right */
    COLUMN_STEP = 8,
};

struct top {
    struct remote remote;
    int64_t interval_ns;
    struct buf page;  /* the last status that came */
    struct buf error; /* why the last call failed; empty if it did not */
    int row;          /* of the page, at the screen's top left corner */
    int column;
};

static void fetch(struct top *top)
{
    struct mw_answer *answer = mw_client_call(top->remote.client, "pool.status", NULL, 0, NULL);

    buf_clear(&top->error);
    if (mw_answer_code(answer) == MW_OK) {
        buf_clear(&top->page);
        status_view(&top->page, answer_result_span(answer));
    } else {
        buf_printf(&top->error, "NO ANSWER, still trying: ");
        text_escape(&top->error, span_of(mw_answer_message(answer)));
    }
    mw_answer_free(answer);
}

static const char *next_line(const char *line)
{
    const char *end = strchrnul(line, '\n');

    return *end == '\n' ? end + 1 : end;
}

static attr_t emphasis_of(const char *line)
{
    const char *word = line + strspn(line, " ");

    if (strncmp(word, "PID ", 4) == 0 || strncmp(word, "METHOD ", 7) == 0)
        return A_UNDERLINE;
    return word == line ? A_BOLD : A_NORMAL;
}

/* Through a pad, so that ncurses cuts long lines at the screen's edge. */
static void draw_page(struct top *top, int height)
{
    const char *line = buf_text(&top->page);
    WINDOW *pad = newpad(height, PAGE_COLUMNS + COLS);
    int count = 0;

    if (pad == NULL)
        return;
    for (const char *at = line; *at != '\0'; at = next_line(at))
        count++;
    top->row = CLAMP(top->row, 0, MAX(count - height, 0));
    top->column = CLAMP(top->column, 0, PAGE_COLUMNS);
    for (int y = -top->row; y < height && *line != '\0'; y++, line = next_line(line)) {
        if (y < 0)
            continue;
        wattrset(pad, top->error.size > 0 ? A_DIM : emphasis_of(line));
        mvwaddnstr(pad, y, 0, line, (int)MIN(strcspn(line, "\n"), (size_t)PAGE_COLUMNS));
    }
    pnoutrefresh(pad, 0, top->column, 0, 0, height - 1, COLS - 1);
    delwin(pad);
}

static void draw(struct top *top)
{
    erase();
    if (top->error.size > 0)
        mvaddnstr(LINES - 1, 0, buf_text(&top->error), COLS);
    else
        mvprintw(LINES - 1, 0, "q quits, arrows scroll. Every %s from %s",
                 text_duration(top->interval_ns).text, top->remote.endpoint);
    mvchgat(LINES - 1, 0, -1, A_REVERSE, 0, NULL);
    wnoutrefresh(stdscr);
    if (LINES > 1)
        draw_page(top, LINES - 1);
    doupdate();
}

static void scroll_by_key(struct top *top, int key)
{
    if (key == KEY_UP || key == 'k')
        top->row--;
    else if (key == KEY_DOWN || key == 'j')
        top->row++;
    else if (key == KEY_LEFT || key == 'h')
        top->column -= COLUMN_STEP;
    else if (key == KEY_RIGHT || key == 'l')
        top->column += COLUMN_STEP;
    else if (key == KEY_PPAGE)
        top->row -= LINES - 1;
    else if (key == KEY_NPAGE || key == ' ')
        top->row += LINES - 1;
    else if (key == KEY_HOME)
        top->row = top->column = 0;
    else if (key == KEY_END)
        top->row = INT_MAX / 2;
}

/* Where HUP is ignored, a terminal that has gone would make getch fail in a tight loop. */
static bool terminal_is_gone(void)
{
    struct pollfd terminal = {.fd = STDIN_FILENO};

    return poll(&terminal, 1, 0) > 0;
}

static void interact(struct top *top)
{
    int64_t due_ns = clock_now_ns() + top->interval_ns;

    for (int key = ERR; key != 'q' && key != 'Q' && !terminal_is_gone();) {
        if (clock_now_ns() >= due_ns) {
            fetch(top);
            due_ns = clock_now_ns() + top->interval_ns;
        }
        draw(top);
        timeout(clock_poll_ms(due_ns));
        key = getch();
        scroll_by_key(top, key);
    }
}

/* The first call comes before the screen is taken, so that its error stays readable. */
static enum exit_status show(struct top *top)
{
    struct buf first = {0};
    enum exit_status status = remote_call(&top->remote, "pool.status", NO_PARAMS, &first);

    if (status == STATUS_DONE)
        status_view(&top->page, buf_span(&first));
    buf_release(&first);
    if (status != STATUS_DONE)
        return status;
    if (!isatty(STDIN_FILENO) || !isatty(STDOUT_FILENO) || top->remote.json)
        return cli_fail(STATUS_USAGE,
                        "top draws on a terminal; for text or JSON use 'mwpool status'");

    (void)setlocale(LC_CTYPE, "");
    SCREEN *screen = newterm(NULL, stdout, stdin);
    if (screen == NULL)
        return cli_fail(STATUS_USAGE, "$TERM names no terminal that this machine knows");
    cbreak();
    noecho();
    keypad(stdscr, TRUE);
    curs_set(0);
    interact(top);
    endwin();
    delscreen(screen);
    return STATUS_DONE;
}

static enum exit_status run_top(const struct invocation *invocation)
{
    const char *interval = cli_value(invocation, "interval");
    struct top top = {.interval_ns = SECOND};
    const char *problem =
        interval != NULL ? units_parse_duration(interval, &top.interval_ns) : NULL;

    if (problem != NULL || top.interval_ns < INTERVAL_MIN)
        return cli_misuse(invocation, "--interval %s: %s", interval,
                          problem != NULL ? problem : "the shortest is 50ms");

    enum exit_status status = remote_open(&top.remote, invocation, CALL_TIMEOUT);
    if (status == STATUS_DONE)
        status = show(&top);
    remote_close(&top.remote);
    buf_release(&top.page);
    buf_release(&top.error);
    return status;
}

const struct command command_top = {
    .name = "top",
    .summary = "show the status live",
    .details = "q quits; the arrows, Page Up, Page Down, Home and End scroll.",
    .options =
        (const struct cli_option[]){{"interval", "DURATION", "between updates (default: 1s)"}, {0}},
    .shared_options = cli_client_options,
    .run = run_top,
    .effect = EFFECT_LOOKS,
};
