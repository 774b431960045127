/* refusal.c: answer a request with an error of the store's own. */
#include "refusal.h"

#include <stdarg.h>
#include <stdio.h>

void refuse(struct mw_request *request, enum mw_code code, const char *format, ...)
{
    char message[2048];
    va_list args;

    va_start(args, format);
    (void)vsnprintf(message, sizeof(message), format, args);
    va_end(args);
    MW_FAIL(request, .code = code, .not_started = true, .type = "store", .message = message);
}
