/* router.h: the router's entry point. */
#ifndef MW_ROUTER_ROUTER_H
#define MW_ROUTER_ROUTER_H

/* Runs the router on the descriptors of channel/child.h. Returns the exit status. */
int router_main(void);

#endif
