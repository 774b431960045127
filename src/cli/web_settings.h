/* web_settings.h: the settings that the flags and variables of `mwpool web` stand for. */
#ifndef MW_CLI_WEB_SETTINGS_H
#define MW_CLI_WEB_SETTINGS_H

#include "cli/cli.h"
#include "config/config.h"

/* Adds the `flags`, by the `linked_folder`. Call web_settings_release whatever it returns. */
enum exit_status web_settings_read(struct config_web *web, const struct invocation *invocation);
void web_settings_release(struct config_web *web);

/* Appends the full path of each folder of --pythonpath, with a NUL, in the order of the search. */
void web_settings_python_path(const struct config_web *web, const struct invocation *invocation,
                              struct buf *folders);

#endif
