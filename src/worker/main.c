/* main.c: mwpool-template, the template of every pool whose code is C modules. */
#include <stdio.h>
#include <unistd.h>

#include "worker/pool_settings.h"
#include "worker/runtime.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/lsan_interface.h>
#endif

int main(int argc, char **argv)
{
    pid_t template = getpid();

    (void)setvbuf(stdout, NULL, _IOLBF, 0); /* a killed worker's last lines matter most */

    int status = mw_host_main(NULL, argc, argv);
    if (getpid() == template || !pool_settings.preload)
        return status;

    /* Preloaded code's exit handlers and destructors clean up what the template still owns. */
    (void)fflush(NULL);
#ifdef __SANITIZE_ADDRESS__
    __lsan_do_leak_check();
#endif
    _exit(status);
}
