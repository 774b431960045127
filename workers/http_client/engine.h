/* engine.h: libcurl's multi interface on the worker's loop. */
#ifndef MW_HTTP_CLIENT_ENGINE_H
#define MW_HTTP_CLIENT_ENGINE_H

#include <curl/curl.h>
#include <stdbool.h>

/* Runs from the loop when a transfer ends. The handle has left the engine by then. */
typedef void engine_callback(CURL *easy, CURLcode result);

/* A resource's handle; NULL after mw_boot_error. libcurl starts threads, so this is for after the
 * fork. */
void *engine_open(engine_callback *callback);
void engine_close(void *handle, void *context);

bool engine_add(CURL *easy);

/* Closes the connection of a transfer that is under way. Does nothing to any other handle. */
void engine_remove(CURL *easy);

#endif
