AC_PREREQ([2.69])
AC_INIT([mwpool], [0.2.0])
AC_CONFIG_SRCDIR([include/mwpool/error.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CONFIG_HEADERS([build_config.h])
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects tar-ustar -Wall -Wno-portability])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_SYS_LARGEFILE
AC_PROG_LN_S
AM_CONDITIONAL([CROSS_COMPILING], [test "$cross_compiling" = yes])
AM_PROG_AR
LT_INIT([disable-static pic-only])
m4_ifndef([PKG_PROG_PKG_CONFIG],
    [m4_fatal([pkg-config is missing; on Debian or Ubuntu: sudo apt-get install pkg-config])])
PKG_PROG_PKG_CONFIG
PKG_INSTALLDIR

AS_CASE([$host_os], [linux*], [], [AC_MSG_ERROR([mwpool runs only on Linux])])

dnl Compiler options

MW_KNOWN_FLAGS([WARNING_CFLAGS],
    [-Wall -Wextra -Wshadow -Wformat=2 -Wundef -Wvla -Wwrite-strings -Wpointer-arith
    -Wstrict-prototypes -Wmissing-prototypes -Wold-style-definition -Wimplicit-fallthrough
    -Wduplicated-cond -Wlogical-op -Wno-missing-field-initializers
    -Werror=implicit-function-declaration])

dnl On x86, GCC clears a struct with `rep stos`, which is so slow to start that it took a seventh of
dnl the router's own time for a call.
MW_KNOWN_FLAGS([TUNING_CFLAGS], [-mstringop-strategy=libcall])

AC_ARG_ENABLE([werror], [AS_HELP_STRING([--enable-werror], [treat warnings as errors])])
AS_IF([test "$enable_werror" = yes], [WARNING_CFLAGS="$WARNING_CFLAGS -Werror"])

AC_ARG_ENABLE([sanitizers],
    [AS_HELP_STRING([--enable-sanitizers=LIST],
        [build with address,undefined or with thread; implies --without-jemalloc])],
    [], [enable_sanitizers=no])
AS_IF([test "$enable_sanitizers" = yes], [enable_sanitizers=address,undefined])
AS_IF([test "$enable_sanitizers" != no], [
    SANITIZER_CFLAGS="-fsanitize=$enable_sanitizers -fno-sanitize-recover=all -fno-omit-frame-pointer"
    with_jemalloc=no
    AC_MSG_CHECKING([whether $CC can build with -fsanitize=$enable_sanitizers])
    mw_saved_CFLAGS=$CFLAGS
    CFLAGS="$CFLAGS $SANITIZER_CFLAGS"
    AC_LINK_IFELSE([AC_LANG_PROGRAM()], [AC_MSG_RESULT([yes])],
        [AC_MSG_ERROR([it cannot; --enable-sanitizers takes address,undefined or thread])])
    CFLAGS=$mw_saved_CFLAGS
])
AC_SUBST([SANITIZER_CFLAGS])
AC_SUBST([SANITIZERS], [$enable_sanitizers])

AC_ARG_ENABLE([wheel],
    [AS_HELP_STRING([--enable-wheel], [as pip builds it: with every service, and no tests])])
AS_IF([test "$enable_wheel" = yes], [mw_is_wheel=1], [mw_is_wheel=0])
AC_DEFINE_UNQUOTED([IS_WHEEL], [$mw_is_wheel], [Whether the libraries may come from another machine.])
AM_CONDITIONAL([WHEEL], [test "$enable_wheel" = yes])

dnl Required libraries

AC_CHECK_HEADER([ev.h], [AC_CHECK_LIB([ev], [ev_loop_new], [EV_LIBS=-lev])])
AS_IF([test -z "$EV_LIBS"], [MW_MISSING([libev], [libev-dev])])
AC_SUBST([EV_LIBS])
AC_CHECK_HEADER([uthash.h], [], [MW_MISSING([uthash], [uthash-dev])])

dnl msgpack-c changed its pkg-config name in 6.0.
PKG_CHECK_EXISTS([msgpack-c], [mw_msgpack=msgpack-c], [mw_msgpack=msgpack])
AC_SUBST([MSGPACK_PACKAGE], [$mw_msgpack])
MW_REQUIRE([MSGPACK], [$mw_msgpack], [msgpack-c], [libmsgpack-dev])
MW_REQUIRE([ZMQ], [libzmq >= 4.3], [libzmq 4.3 or later], [libzmq3-dev])
MW_REQUIRE([YAML], [yaml-0.1], [libyaml], [libyaml-dev])
MW_REQUIRE([YAJL], [yajl >= 2.1], [YAJL], [libyajl-dev])
MW_REQUIRE([JANSSON], [jansson], [jansson], [libjansson-dev])
MW_REQUIRE([DW], [libdw libelf], [libdw], [libdw-dev])
MW_REQUIRE([SYSTEMD], [libsystemd], [libsystemd], [libsystemd-dev])
MW_REQUIRE([NCURSES], [ncursesw], [ncurses], [libncurses-dev])
AS_IF([test "$enable_wheel" != yes], [MW_REQUIRE([CMOCKA], [cmocka], [cmocka], [libcmocka-dev])])

AC_ARG_WITH([jemalloc],
    [AS_HELP_STRING([--without-jemalloc], [use the C library's allocator, as valgrind needs])])
AS_IF([test "$with_jemalloc" != no], [
    MW_REQUIRE([JEMALLOC], [jemalloc], [jemalloc], [libjemalloc-dev])
    dnl The linker would drop a library of which the program names no symbol. One word, so that
    dnl libtool cannot reorder it.
    ALLOCATOR_LDFLAGS="$($PKG_CONFIG --silence-errors --libs-only-L jemalloc)"
    ALLOCATOR_LDFLAGS="$ALLOCATOR_LDFLAGS -Wl,--push-state,--no-as-needed,-ljemalloc,--pop-state"
    AC_DEFINE([HAVE_JEMALLOC], [1], [Whether the executables allocate with jemalloc.])
])
AC_SUBST([ALLOCATOR_LDFLAGS])

dnl Optional libraries: each is linked by one module, which is left out without it. A wheel needs all.

MW_OPTIONAL([PYTHON], [python3 >= 3.9], [Python workers], [python3-dev])

AC_ARG_VAR([PYTHON], [the Python for which to compile bytecode, and that runs make wheel])
AC_PATH_PROGS([PYTHON], [python3], [:],
    [$($PKG_CONFIG --silence-errors --variable=exec_prefix python3)/bin$PATH_SEPARATOR$PATH])

dnl Debian 12 supplies llhttp only as its sources, which are then compiled where they lie.
AC_SUBST([LLHTTP_FOLDER], [/usr/share/llhttp])
mw_llhttp="libllhttp >= 8.1 openssl >= 3.0"
PKG_CHECK_EXISTS([libllhttp], [], [test -f "$LLHTTP_FOLDER/llhttp.c" && mw_llhttp="openssl >= 3.0"])
AM_CONDITIONAL([COMPILE_LLHTTP], [test "$mw_llhttp" = "openssl >= 3.0"])
AS_CASE([$(cat /etc/debian_version 2>/dev/null)],
    [12.*], [mw_llhttp_package=node-llhttp], [mw_llhttp_package=libllhttp-dev])
dnl Debian's wslay has no file for pkg-config, which is asked only if the compiler finds none.
AC_CHECK_HEADER([wslay/wslay.h], [AC_CHECK_LIB([wslay], [wslay_frame_recv], [WSLAY_LIBS=-lwslay])])
AS_IF([test -z "$WSLAY_LIBS"], [mw_llhttp="$mw_llhttp libwslay >= 1.1"])
AC_SUBST([WSLAY_LIBS])
MW_OPTIONAL([LLHTTP], [$mw_llhttp], [the HTTP gateway], [libssl-dev libwslay-dev $mw_llhttp_package])

MW_OPTIONAL([SQLITE], [sqlite3 >= 3.34], [the job store], [libsqlite3-dev])
MW_OPTIONAL([CURL], [libcurl >= 7.80], [the HTTP client], [libcurl4-openssl-dev])
MW_OPTIONAL([NATS], [libnats >= 3.4], [the NATS bridge], [libnats-dev])

MW_STOP_IF_MISSING

dnl The programs find each other by relative paths, so an installed tree can be moved.

MW_DEFINE_FROM_BINDIR([BIN_TO_PKGLIBEXEC], [$libexecdir/$PACKAGE])
MW_DEFINE_FROM_BINDIR([BIN_TO_PKGLIB], [$libdir/$PACKAGE])

AC_CONFIG_FILES([Makefile mwpool.pc:src/client/mwpool.pc.in])
AC_OUTPUT
MW_REPORT_LEFT_OUT
