/* input.c: answer hosted actors' requests for a line of input. Runs in `mwpool run`, which reads
 * nothing until it is asked. Owns the socket, and the terminal's echo while that is off.
 *
 * In Kingpin an actor has the process to itself until it first awaits, so actors that start
 * together get their lines in the plan's order. Workers race, and that order is restored here. */
#include "plan/input.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/queue.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <termios.h>
#include <unistd.h>

#include "base/alloc.h"
#include "base/fd.h"
#include "plan/console.h"
#include "plan/url.h"
#include "plan/value.h"

#define PACKET_BYTES_MAX (64 * KIB) /* a longer line goes in pieces */

struct sender {
    struct sockaddr_un address;
    socklen_t size;
};

struct input_turn {
    struct input *input;
    uint64_t call;
    bool has_awaited;
    json_t *question; /* or NULL */
    struct sender sender;
    TAILQ_ENTRY(input_turn) entry;
};

struct input {
    struct ev_loop *loop;
    struct sockaddr_un address;
    int fd;
    ev_io requests;
    ev_io lines;
    TAILQ_HEAD(, input_turn) turns; /* oldest first */
    struct input_turn *asker;       /* whose prompt is showing */
    struct buf unsent;
    bool at_end; /* until an asker has been told, since a terminal goes on after Ctrl-D */
    bool is_hiding;
    struct termios usual;
};

static struct input_turn *next_asker(const struct input *input)
{
    struct input_turn *turn = TAILQ_FIRST(&input->turns);

    while (turn != NULL && turn->question == NULL && turn->has_awaited)
        turn = TAILQ_NEXT(turn, entry);
    return turn != NULL && turn->question != NULL ? turn : NULL;
}

/* What is no terminal has no echo to turn off. */
static void hide_typing(struct input *input)
{
    if (tcgetattr(STDIN_FILENO, &input->usual) != 0)
        return;

    struct termios hidden = input->usual;
    hidden.c_lflag = (hidden.c_lflag & ~(tcflag_t)ECHO) | ECHONL;
    input->is_hiding = tcsetattr(STDIN_FILENO, TCSANOW, &hidden) == 0;
}

static void begin_question(struct input *input)
{
    const json_t *question = input->asker->question;
    const char *label = value_text(question, "label");
    char *shown = url_text_shown(span_of(label != NULL ? label : ""));

    if (json_is_true(json_object_get(question, "hidden")))
        hide_typing(input);
    console_ask(shown, value_text(question, "prompt"));
    free(shown);
}

static void end_question(struct input *input, bool was_echoed)
{
    if (input->is_hiding && tcsetattr(STDIN_FILENO, TCSANOW, &input->usual) != 0)
        console_say(LEVEL_WARNING, "cannot turn the terminal's echo on: %s", strerror(errno));
    input->is_hiding = false;
    console_end_question(was_echoed);
    ev_io_stop(input->loop, &input->lines);
    json_decref(input->asker->question);
    input->asker->question = NULL;
    input->asker = NULL;
}

/* No bytes mean the end of the input. False if the worker has gone. */
static bool reply(const struct input *input, const struct sender *to, const char *data, size_t size)
{
    return sendto(input->fd, data, size, MSG_NOSIGNAL, (const struct sockaddr *)&to->address,
                  to->size) >= 0;
}

/* False if the asker must wait for more. */
static bool answer(struct input *input)
{
    const size_t newline = span_find(buf_span(&input->unsent), 0, '\n');
    const bool is_whole = newline < input->unsent.size;
    const size_t size = newline + is_whole;

    if (!is_whole && size < PACKET_BYTES_MAX && !input->at_end)
        return false;
    if (reply(input, &input->asker->sender, input->unsent.data, size))
        buf_consume(&input->unsent, size);
    input->at_end &= size > 0;
    end_question(input, is_whole && isatty(STDIN_FILENO));
    return true;
}

static void advance(struct input *input)
{
    do {
        if (input->asker == NULL) {
            input->asker = next_asker(input);
            if (input->asker == NULL)
                return;
            begin_question(input);
        }
    } while (answer(input));
    ev_io_start(input->loop, &input->lines);
}

static void on_lines(struct ev_loop *loop UNUSED, ev_io *io, int events UNUSED)
{
    struct input *input = CONTAINER_OF(io, struct input, lines);
    const size_t room = PACKET_BYTES_MAX - input->unsent.size;
    ssize_t size = read(STDIN_FILENO, xcheck(buf_reserve(&input->unsent, room)), room);

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return;
    if (size < 0)
        console_say(LEVEL_WARNING, "cannot read the input: %s", strerror(errno));
    buf_commit(&input->unsent, (size_t)MAX(size, 0));
    input->at_end = size <= 0;
    advance(input);
}

/* Whatever cannot be served gets the end of the input, so that nothing waits for ever. */
static void take_request(struct input *input, json_t *request, const struct sender *sender)
{
    const uint64_t call = (uint64_t)json_integer_value(json_object_get(request, "call"));
    struct input_turn *turn = TAILQ_FIRST(&input->turns);

    while (turn != NULL && turn->call != call)
        turn = TAILQ_NEXT(turn, entry);
    if (json_is_true(json_object_get(request, "awaits"))) {
        if (turn != NULL)
            turn->has_awaited = true;
    } else if (turn != NULL && turn->question == NULL && value_text(request, "prompt") != NULL) {
        turn->question = json_incref(request);
        turn->sender = *sender;
    } else {
        (void)reply(input, sender, "", 0);
    }
}

static void on_request(struct ev_loop *loop UNUSED, ev_io *io, int events UNUSED)
{
    struct input *input = CONTAINER_OF(io, struct input, requests);
    struct sender sender = {.size = sizeof(sender.address)};
    char packet[PACKET_BYTES_MAX];
    ssize_t size = recvfrom(input->fd, packet, sizeof(packet), 0,
                            (struct sockaddr *)&sender.address, &sender.size);

    if (size >= 0) {
        json_t *request = json_loadb(packet, (size_t)size, JSON_ALLOW_NUL, NULL);

        take_request(input, request, &sender);
        json_decref(request);
    }
    advance(input);
}

struct input *input_create(struct ev_loop *loop, const char *folder)
{
    struct input *input = xcalloc(1, sizeof(*input));

    input->loop = loop;
    input->address.sun_family = AF_UNIX;
    snprintf(input->address.sun_path, sizeof(input->address.sun_path), "%s/input", folder);
    TAILQ_INIT(&input->turns);
    input->fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (input->fd < 0 ||
        bind(input->fd, (struct sockaddr *)&input->address, sizeof(input->address)) != 0) {
        input_destroy(&input);
        return NULL;
    }
    ev_io_init(&input->lines, on_lines, STDIN_FILENO, EV_READ);
    ev_io_init(&input->requests, on_request, input->fd, EV_READ);
    ev_io_start(loop, &input->requests);
    return input;
}

void input_destroy(struct input **inputp)
{
    struct input *input = *inputp;

    if (input == NULL)
        return;
    *inputp = NULL;
    ev_io_stop(input->loop, &input->requests);
    fd_close(&input->fd);
    buf_release(&input->unsent);
    free(input);
}

const char *input_address(const struct input *input)
{
    return input->address.sun_path;
}

struct input_turn *input_join(struct input *input, uint64_t call)
{
    struct input_turn *turn = xmalloc(sizeof(*turn));

    *turn = (struct input_turn){.input = input, .call = call};
    TAILQ_INSERT_TAIL(&input->turns, turn, entry);
    return turn;
}

void input_leave(struct input_turn **turnp)
{
    struct input_turn *turn = *turnp;

    if (turn == NULL)
        return;
    *turnp = NULL;

    struct input *input = turn->input;
    if (turn->question != NULL)
        (void)reply(input, &turn->sender, "", 0); /* to a thread that the actor has left behind */
    if (turn == input->asker) {
        /* What was half typed for this question must not answer the next, or reach the shell. */
        (void)tcflush(STDIN_FILENO, TCIFLUSH);
        end_question(input, false);
    }
    TAILQ_REMOVE(&input->turns, turn, entry);
    json_decref(turn->question);
    free(turn);
    /* Not at once, since the turns behind this one may be ending with it. */
    ev_feed_event(input->loop, &input->requests, EV_READ);
}
