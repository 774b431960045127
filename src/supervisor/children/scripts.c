/* scripts.c: know a script by its name. Runs in the supervisor. */
#include "supervisor/children/scripts.h"

#include <string.h>
#include <unistd.h>

#include "base/text.h"

static const char *const kinds[] = {
    "[!.]*.js", "[!.]*.[cm]js", "[!.]*.ts",  "[!.]*.rb", "[!.]*.php",
    "[!.]*.pl", "[!.]*.lua",    "[!.]*.sh",  "[!.]*.R",  "[!.]*.jl",
    "[!.]*.go", "[!.]*.exs",    "[!.]*.jar", "[!.]*.jq", SCRIPTS_PYTHON,
};

const char *scripts_kind(const char *path)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++) {
        if (text_glob(kinds[i], strrchr(path, '/') + 1))
            return access(path, F_OK) == 0 ? kinds[i] : NULL;
    }
    return NULL;
}
