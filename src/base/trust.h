/* trust.h: find this machine's certificate authorities for the libraries that a wheel brings. */
#ifndef MW_BASE_TRUST_H
#define MW_BASE_TRUST_H

/* The file to give a TLS library, which in a wheel knows only where the machine that built it kept
 * one. NULL if the library is to be left to itself: in any other build, and where $SSL_CERT_FILE
 * names one. */
const char *trust_system_file(void);

#endif
