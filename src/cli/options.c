/* options.c: parse a subcommand's arguments, and describe them in its help. */
#include <argz.h>
#include <assert.h>
#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "base/words.h"
#include "cli/cli.h"

enum {
    OPTIONS_MAX = 160,
    HELP_COLUMN = 30,
    OPERAND = 1,      /* what getopt returns for one when it keeps the order */
    FIRST_LONG = 256, /* plus the index: what it returns for an option with no letter */
};

const struct cli_option cli_client_options[] = {
    {"connect", "ENDPOINT", "the server (default: $MWPOOL_CONNECT, else the control socket)"},
    {"state-dir", "DIR", "the state folder that holds the control socket"},
    {"site", "NAME", "one of the sites that run here, by its name or its port"},
    {"key", "FILE", "for CURVE: this client's secret key"},
    {"server-key", "FILE", "for CURVE: the server's public key"},
    {"timeout", "DURATION", "give up after this long"},
    {"json", NULL, "print JSON"},
    {0},
};

static const struct cli_option help_options[] = {{"help", NULL, "show this help", 'h'}, {0}};

/* All the options of one command, also in the two forms that getopt_long wants. */
struct grammar {
    const struct cli_option *options[OPTIONS_MAX];
    struct option longs[OPTIONS_MAX + 1];
    char letters[2 * OPTIONS_MAX + 3];
    size_t count;
    size_t listed; /* the first so many are in the help */
};

static bool grammar_has(const struct grammar *grammar, const char *name)
{
    for (size_t i = 0; i < grammar->count; i++) {
        if (strcmp(grammar->options[i]->name, name) == 0)
            return true;
    }
    return false;
}

/* A command's own option stands in for a shared one of the same name. */
static void grammar_add(struct grammar *grammar, const struct cli_option *option)
{
    for (; option != NULL && option->name != NULL; option++) {
        if (grammar_has(grammar, option->name))
            continue;

        size_t index = grammar->count++;
        char *end = strchr(grammar->letters, '\0');

        assert(index < OPTIONS_MAX);
        grammar->options[index] = option;
        grammar->longs[index] = (struct option){
            .name = option->name,
            .has_arg = option->argument != NULL ? required_argument : no_argument,
            .val = option->letter != 0 ? option->letter : FIRST_LONG + (int)index,
        };
        end[0] = option->letter;
        end[1] = option->letter != 0 && option->argument != NULL ? ':' : '\0';
    }
}

static const struct cli_option *grammar_find(const struct grammar *grammar, int key)
{
    for (size_t i = 0; i < grammar->count; i++) {
        if (grammar->longs[i].val == key)
            return grammar->options[i];
    }
    return NULL;
}

static void print_help(const struct command *command, const struct grammar *grammar)
{
    printf("Usage: mwpool %s [OPTION]...", command->name);
    if (command->operands != NULL)
        printf(" %s", command->operands);
    printf("\n%c%s.\n\n", toupper((unsigned char)command->summary[0]), command->summary + 1);
    if (command->details != NULL)
        printf("%s%s\n", command->details, strchr(command->details, '\0')[-1] == '\n' ? "" : "\n");
    for (size_t i = 0; i < grammar->listed; i++) {
        const struct cli_option *option = grammar->options[i];
        int width = option->letter != 0 ? printf("  -%c, ", option->letter) : printf("      ");

        width += printf("--%s %s", option->name, option->argument != NULL ? option->argument : "");
        printf("%*s%s\n", MAX(HELP_COLUMN - width, 2), "", option->help);
    }
}

static bool is_negative_number(const char *word)
{
    return word[0] == '-' && isdigit((unsigned char)word[1]);
}

static void add_option(struct invocation *invocation, struct given_option option)
{
    invocation->options = xreallocarray(invocation->options, invocation->option_count + 1,
                                        sizeof(*invocation->options));
    invocation->options[invocation->option_count++] = option;
}

/* -w=4 is -w 4, as Python's programs have it. */
static const char *value_in(const char *word)
{
    return optarg == word + 2 && optarg[0] == '=' ? optarg + 1 : optarg;
}

/* `place` starts each complaint. */
static enum exit_status parse(struct invocation *invocation, const struct grammar *grammar,
                              int argc, char **argv, const char *place)
{
    optind = 1;
    while (optind < argc) {
        const char *word = argv[optind];

        if (is_negative_number(word)) {
            invocation->operands[invocation->operand_count++] = argv[optind++];
            continue;
        }
        int key = getopt_long(argc, argv, grammar->letters, grammar->longs, NULL);
        const struct cli_option *option = grammar_find(grammar, key);
        if (key == -1)
            break;
        if (key == OPERAND) {
            invocation->operands[invocation->operand_count++] = optarg;
        } else if (key == ':') {
            return cli_misuse(invocation, "%s%s needs a value", place, word);
        } else if (option == NULL) {
            return cli_misuse(invocation, "%s%s has no option %s", place, invocation->command->name,
                              word);
        } else {
            add_option(invocation,
                       (struct given_option){option->name,
                                             option->argument != NULL ? value_in(word) : ""});
        }
    }
    while (optind < argc)
        invocation->operands[invocation->operand_count++] = argv[optind++];
    return STATUS_DONE;
}

/* Adds those of `more` that have not been given, and ahead of the rest. */
static void take_defaults(struct invocation *invocation, const struct invocation *more)
{
    const struct invocation given = *invocation;

    invocation->options = NULL;
    invocation->option_count = 0;
    for (size_t i = 0; i < more->option_count; i++) {
        if (!cli_has(&given, more->options[i].name))
            add_option(invocation,
                       (struct given_option){more->options[i].name, more->options[i].value, true});
    }
    for (size_t i = 0; i < given.option_count; i++)
        add_option(invocation, given.options[i]);
    free(given.options);
}

/* The options borrow from `words`. */
static enum exit_status parse_variable(struct invocation *invocation, const struct grammar *grammar,
                                       struct buf *words)
{
    const char *name = invocation->command->variable;
    const char *text = name != NULL ? getenv(name) : NULL;

    if (text == NULL || text[strspn(text, " \t\r\n")] == '\0')
        return STATUS_DONE;

    const char *problem = words_split(words, span_of(text));
    if (problem != NULL)
        return cli_misuse(invocation, "$%s: %s", name, problem);

    const size_t count = argz_count(words->data, words->size) + 1;
    char **argv = xcalloc(count + 1, sizeof(*argv));
    struct invocation more = {invocation->command, .operands = xcalloc(count, sizeof(char *))};
    char *place = argv[0] = xasprintf("$%s: ", name);
    argz_extract(words->data, words->size, argv + 1);

    enum exit_status status = parse(&more, grammar, (int)count, argv, place);
    if (status == STATUS_DONE && more.operand_count > 0)
        status =
            cli_misuse(invocation, "%sexpected only options, not \"%s\"", place, more.operands[0]);
    take_defaults(invocation, &more);
    free(more.options);
    free(more.operands);
    free(place);
    free(argv);
    return status;
}

static enum exit_status run_parsed(const struct invocation *invocation,
                                   const struct grammar *grammar)
{
    const struct command *command = invocation->command;

    if (cli_has(invocation, "help")) {
        print_help(command, grammar);
        return STATUS_DONE;
    }
    if (invocation->operand_count < command->min_operands)
        return cli_misuse(invocation, "%s needs %s", command->name, command->operands);
    if (invocation->operand_count > command->max_operands)
        return cli_misuse(invocation, "%s does not expect \"%s\"", command->name,
                          invocation->operands[command->max_operands]);
    return command->run(invocation);
}

enum exit_status cli_run(const struct command *command, int argc, char **argv)
{
    struct grammar grammar = {.letters = "-:"};
    struct buf words = {0};
    struct invocation invocation = {command, .operands = xcalloc((size_t)argc, sizeof(char *))};

    grammar_add(&grammar, command->options);
    grammar_add(&grammar, command->shared_options);
    grammar_add(&grammar, help_options);
    grammar.listed = grammar.count;
    for (size_t i = 0; command->unlisted != NULL && command->unlisted[i] != NULL; i++)
        grammar_add(&grammar, command->unlisted[i]);

    enum exit_status status = parse(&invocation, &grammar, argc, argv, "");
    if (status == STATUS_DONE && !cli_has(&invocation, "help"))
        status = parse_variable(&invocation, &grammar, &words);
    if (status == STATUS_DONE)
        status = run_parsed(&invocation, &grammar);
    free(invocation.options);
    free(invocation.operands);
    buf_release(&words);
    return status;
}

const struct cli_option *cli_find(const struct cli_option *list, const char *name)
{
    while (list->name != NULL && strcmp(list->name, name) != 0)
        list++;
    return list->name != NULL ? list : NULL;
}

const char *cli_value(const struct invocation *invocation, const char *name)
{
    for (size_t i = invocation->option_count; i > 0; i--) {
        if (strcmp(invocation->options[i - 1].name, name) == 0)
            return invocation->options[i - 1].value;
    }
    return NULL;
}

bool cli_has(const struct invocation *invocation, const char *name)
{
    return cli_value(invocation, name) != NULL;
}

PRINTF_LIKE(1, 0) static void print_error(const char *format, va_list args)
{
    struct buf message = {0};
    struct buf escaped = {0};

    buf_vprintf(&message, format, args);
    text_escape(&escaped, buf_span(&message));
    fprintf(stderr, "mwpool: %s\n", buf_text(&escaped));
    buf_release(&message);
    buf_release(&escaped);
}

enum exit_status cli_fail(enum exit_status status, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_error(format, args);
    va_end(args);
    return status;
}

enum exit_status cli_misuse(const struct invocation *invocation, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    print_error(format, args);
    va_end(args);
    fprintf(stderr, "See 'mwpool %s --help'.\n", invocation->command->name);
    return STATUS_USAGE;
}
