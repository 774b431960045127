/* options.c: parse a subcommand's arguments, and describe them in its help. */
#include <assert.h>
#include <ctype.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/alloc.h"
#include "base/text.h"
#include "cli/cli.h"

enum {
    OPTIONS_MAX = 32,
    HELP_COLUMN = 30,
    OPERAND = 1,      /* what getopt returns for one when it keeps the order */
    FIRST_LONG = 256, /* plus the index: what it returns for an option with no letter */
};

const struct cli_option cli_client_options[] = {
    {"connect", "ENDPOINT", "the server (default: $MWPOOL_CONNECT, else the control socket)"},
    {"state-dir", "DIR", "the state folder that holds the control socket"},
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
};

static void grammar_add(struct grammar *grammar, const struct cli_option *option)
{
    for (; option != NULL && option->name != NULL; option++) {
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
    for (size_t i = 0; i < grammar->count; i++) {
        const struct cli_option *option = grammar->options[i];
        int width = option->letter != 0 ? printf("  -%c, ", option->letter) : printf("      ");

        width += printf("--%s %s", option->name, option->argument != NULL ? option->argument : "");
        printf("%*s%s\n", MAX(HELP_COLUMN - width, 1), "", option->help);
    }
}

static bool is_negative_number(const char *word)
{
    return word[0] == '-' && isdigit((unsigned char)word[1]);
}

static enum exit_status parse(struct invocation *invocation, const struct grammar *grammar,
                              int argc, char **argv)
{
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
            return cli_misuse(invocation, "%s needs a value", word);
        } else if (option == NULL) {
            return cli_misuse(invocation, "%s has no option %s", invocation->command->name, word);
        } else {
            invocation->options = xreallocarray(invocation->options, invocation->option_count + 1,
                                                sizeof(*invocation->options));
            invocation->options[invocation->option_count++] =
                (struct given_option){option->name, option->argument != NULL ? optarg : ""};
        }
    }
    while (optind < argc)
        invocation->operands[invocation->operand_count++] = argv[optind++];
    return STATUS_DONE;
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
    struct invocation invocation = {command, .operands = xcalloc((size_t)argc, sizeof(char *))};

    grammar_add(&grammar, command->options);
    grammar_add(&grammar, command->shared_options);
    grammar_add(&grammar, help_options);
    enum exit_status status = parse(&invocation, &grammar, argc, argv);
    if (status == STATUS_DONE)
        status = run_parsed(&invocation, &grammar);
    free(invocation.options);
    free(invocation.operands);
    return status;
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
