# HAUL_OPENSSL: --with-openssl and --enable-static-openssl. Unlike the other libraries, it is linked.
# Sets HAVE_OPENSSL (a conditional), OPENSSL_CPPFLAGS, OPENSSL_LIBS, and haul_openssl for the summary.
AC_DEFUN([HAUL_OPENSSL], [
AC_ARG_WITH([openssl], [AS_HELP_STRING([--with-openssl@<:@=PREFIX@:>@],
  [encrypt TCP with OpenSSL 3; without it, agents reach only their own host (default: if found)])],
  [], [with_openssl=check])
AC_ARG_ENABLE([static-openssl], [AS_HELP_STRING([--enable-static-openssl],
  [put OpenSSL inside the shared object, as the wheel does])])

OPENSSL_CPPFLAGS=
OPENSSL_LIBS='-lssl -lcrypto'
haul_openssl=yes
AS_IF([test "x$enable_static_openssl" = xyes], [
  OPENSSL_LIBS='-l:libssl.a -l:libcrypto.a'
  haul_openssl='yes (static)'
  test "x$with_openssl" = xcheck && with_openssl=yes])
AS_CASE([$with_openssl], [yes|check|no], [], [
  OPENSSL_CPPFLAGS="-isystem $with_openssl/include"
  OPENSSL_LIBS="-L$with_openssl/lib $OPENSSL_LIBS"])

haul_have=no
AS_IF([test "x$with_openssl" != xno], [
  haul_saved=$CPPFLAGS haul_saved_libs=$LIBS
  CPPFLAGS="$CPPFLAGS $OPENSSL_CPPFLAGS" LIBS="$OPENSSL_LIBS $LIBS -pthread"
  AC_MSG_CHECKING([for OpenSSL 3])
  AC_LINK_IFELSE(
    [AC_LANG_PROGRAM([@%:@include <openssl/ssl.h>], [return !SSL_CTX_new_ex(OSSL_LIB_CTX_new(), 0, 0);])],
    [haul_have=yes])
  AC_MSG_RESULT([$haul_have])
  CPPFLAGS=$haul_saved LIBS=$haul_saved_libs])
AS_IF([test $haul_have = no], [
  AS_CASE([$with_openssl], [no], [],
    [check], [AC_MSG_WARN([OpenSSL 3 is missing, so this build refuses TCP: install libssl-dev])],
    [AC_MSG_ERROR([cannot link OpenSSL 3 with $OPENSSL_LIBS: install libssl-dev (openssl-devel on Red Hat)])])
  OPENSSL_CPPFLAGS= OPENSSL_LIBS= haul_openssl='no (peers on this host only)'])
AM_CONDITIONAL([HAVE_OPENSSL], [test $haul_have = yes])
AC_SUBST([OPENSSL_CPPFLAGS])
AC_SUBST([OPENSSL_LIBS])
])
