dnl mwpool.m4: the macros of configure.ac.

dnl MW_KNOWN_FLAGS(VARIABLE, FLAGS): puts those that the compiler knows in VARIABLE.
AC_DEFUN([MW_KNOWN_FLAGS], [
    AC_MSG_CHECKING([which $1 $CC knows])
    mw_saved_CFLAGS=$CFLAGS
    for mw_flag in m4_normalize([$2]); do
        CFLAGS="$mw_saved_CFLAGS -Werror $mw_flag"
        AC_COMPILE_IFELSE([AC_LANG_SOURCE([extern int probe;])], [$1="$$1 $mw_flag"])
    done
    CFLAGS=$mw_saved_CFLAGS
    AC_MSG_RESULT([$$1])
    AC_SUBST([$1])
])

dnl MW_MISSING(NAME, DEBIAN-PACKAGE): notes a required library, so that all are named at once.
AC_DEFUN([MW_MISSING], [
    mw_missing="${mw_missing:+$mw_missing, }$1"
    mw_missing_packages="$mw_missing_packages $2"
])

dnl MW_REQUIRE(PREFIX, PKG-CONFIG-MODULE, NAME, DEBIAN-PACKAGE): sets PREFIX_CFLAGS and PREFIX_LIBS.
AC_DEFUN([MW_REQUIRE], [PKG_CHECK_MODULES([$1], [$2], [], [MW_MISSING([$3], [$4])])])

AC_DEFUN([MW_STOP_IF_MISSING], [
    AS_IF([test -n "$mw_missing"], [AC_MSG_ERROR([these libraries are missing: $mw_missing.
On Debian or Ubuntu: sudo apt-get install$mw_missing_packages])])
])

dnl MW_OPTIONAL(PREFIX, PKG-CONFIG-MODULE, FEATURE, DEBIAN-PACKAGE): also sets the conditional
dnl HAVE_PREFIX, and adds --with-prefix, which insists, and --without-prefix. A wheel requires it.
AC_DEFUN([MW_OPTIONAL], [
    m4_pushdef([mw_name], m4_tolower([$1]))
    AC_ARG_WITH(mw_name, [AS_HELP_STRING([--without-]mw_name, [leave out $3])])
    mw_found=no
    AS_IF([test "$with_[]mw_name" != no], [
        PKG_CHECK_MODULES([$1], [$2], [mw_found=yes], [
            mw_advice="$3: needs $2 (on Debian or Ubuntu: sudo apt-get install $4)"
            AS_IF([test "$with_[]mw_name" = yes], [AC_MSG_ERROR([$mw_advice])])
            AS_IF([test "$enable_wheel" = yes], [MW_MISSING([$2 (for $3)], [$4])])
            mw_left_out="$mw_left_out$as_nl  $mw_advice"
        ])
    ])
    AM_CONDITIONAL([HAVE_$1], [test "$mw_found" = yes])
    AS_IF([test "$mw_found" = yes], [AC_DEFINE([HAVE_$1], [1], [Whether the build includes $3.])])
    m4_popdef([mw_name])
])

AC_DEFUN([MW_REPORT_LEFT_OUT], [
    AS_IF([test -n "$mw_left_out"], [AC_MSG_WARN([left out of this build:$mw_left_out])])
])

dnl MW_DEFINE_FROM_BINDIR(MACRO, FOLDER): defines MACRO as the way from bindir to FOLDER.
AC_DEFUN([MW_DEFINE_FROM_BINDIR], [
    mw_way=$(
        test "$prefix" = NONE && prefix=$ac_default_prefix
        test "$exec_prefix" = NONE && exec_prefix=$prefix
        mw_from=$bindir mw_to="$2"
        for mw_round in 1 2 3; do
            eval "mw_from=\"$mw_from\" mw_to=\"$mw_to\""
        done
        realpath --canonicalize-missing --no-symlinks --relative-to="$mw_from" "$mw_to"
    ) || AC_MSG_ERROR([realpath, from GNU coreutils, is needed])
    AC_DEFINE_UNQUOTED([$1], ["$mw_way"], [The way from bindir to another installed folder.])
])
