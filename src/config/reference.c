/* reference.c: a program for the build, which copies docs/configuration.md from its input to its
 * output with each table written afresh from the settings. */
#include <stdio.h>

#include "config/settings.h"

static void print_setting(const struct setting *setting)
{
    printf("| `%s` | %s", setting->name, setting->type->name);
    if (setting->least != NULL)
        printf(", %s to %s%s", setting->least, setting->most,
               setting->zero_is_off ? "; 0 is off" : "");
    if (setting->initial != NULL)
        printf(" | `%s` | %s |\n", setting->initial, setting->doc);
    else
        printf(" | | %s |\n", setting->doc);
}

/* The section whose table belongs after this line, or NULL. */
static const struct section *section_marked(const char *line)
{
    char marker[128];

    for (size_t i = 0; sections[i] != NULL; i++) {
        snprintf(marker, sizeof(marker), "<!-- make reference: %s -->\n", sections[i]->name);
        if (strcmp(line, marker) == 0)
            return sections[i];
    }
    return NULL;
}

int main(void)
{
    const struct section *section = NULL;
    char *line = NULL;
    size_t capacity = 0;

    while (getline(&line, &capacity, stdin) > 0) {
        if (section != NULL && line[0] == '|')
            continue;
        fputs(line, stdout);
        section = section_marked(line);
        if (section == NULL)
            continue;
        puts("| Setting | Value | Default | Meaning |\n| --- | --- | --- | --- |");
        for (size_t i = 0; i < section->count; i++)
            print_setting(&section->settings[i]);
    }
    free(line);
    return ferror(stdin) || fflush(stdout) != 0 || ferror(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
