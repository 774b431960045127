/* check.h: what the cases of client-check share. test_client_library.py starts the server and
 * runs one case; a case fails by ending the process with status 1. */
#ifndef MW_TESTS_CLIENT_CHECK_H
#define MW_TESTS_CLIENT_CHECK_H

#include <mwpool/client.h>
#include <stdlib.h>
#include <string.h>

enum {
    PATIENCE_MS = 30000,
    SLACK_MS = 3000,
};

#define CHECK(condition) ((condition) ? (void)0 : check_fail(__FILE__, __LINE__, #condition))
/* Frees the answer. */
#define EXPECT(answer, code, started) check_answer(__FILE__, __LINE__, answer, code, started)
#define OPTIONS(...) (&(struct mw_client_options){sizeof(struct mw_client_options), __VA_ARGS__})
#define CALL_OPTIONS(...)                                                                          \
    (&(struct mw_client_call_options){sizeof(struct mw_client_call_options), __VA_ARGS__})
/* The pointer and size of encoded bytes in a string literal. */
#define BYTES(literal) literal, sizeof(literal) - 1
#define TEN_MINUTES BYTES("\x91\xcd\x02\x58")

struct check_case {
    const char *name;
    void (*run)(void);
};

/* What a callback has seen; the context of `record`. */
struct outcome {
    int count;
    enum mw_code code;
    bool started;
};

extern const char *endpoint;
extern const struct check_case call_cases[];
extern const struct check_case event_cases[];
extern const struct check_case life_cases[];
extern const struct check_case stream_cases[];

_Noreturn void check_fail(const char *file, int line, const char *what);
void check_answer(const char *file, int line, struct mw_answer *answer, enum mw_code code,
                  bool started);

struct mw_client *open_client(const struct mw_client_options *options);
int64_t now_ms(void);

/* Has the test do something to the server, and waits until it has. */
void ask(const char *action);

void wait_until_other_threads_sleep(void);

/* Encodes [number] into `params`, and returns the size. */
size_t pack_number(char params[6], uint32_t number);
void check_echo(struct mw_client *client, uint32_t number);

void record(void *context, const struct mw_answer *answer);

/* One turn of a plain poll loop. */
void turn(struct mw_client *client);
void turn_until(struct mw_client *client, const int *count, int wanted);

#endif
