AC_PREREQ([2.69])
AC_INIT([Haulway], [1.1.0], [], [haulway])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIR([m4])
AC_CONFIG_SRCDIR([plugin/include/haulway.h])
AC_CONFIG_HEADERS([config.h])
AM_INIT_AUTOMAKE([1.15 foreign subdir-objects tar-ustar -Wall])
AM_SILENT_RULES([yes])

AC_PROG_CC
AC_PROG_CXX
AM_PROG_AR
LT_INIT([disable-static])

AC_SEARCH_LIBS([dlopen], [dl])

HAUL_COMPILER
HAUL_LIBBSD
HAUL_OPENSSL
HAUL_UCX
HAUL_VERBS
HAUL_CUDA
HAUL_NUMA
HAUL_NIXL
HAUL_PYTHON

AC_CONFIG_FILES([Makefile haulway.pc])
AC_OUTPUT

AC_MSG_RESULT([
Haulway $PACKAGE_VERSION
  prefix:        $prefix
  compiler:      $CC $CFLAGS
  OpenSSL:       $haul_openssl
  UCX engine:    $haul_ucx
  verbs engine:  $haul_verbs
  CUDA:          $haul_cuda
  NUMA:          $haul_numa
  NIXL backend:  $haul_nixl
  Python:        $haul_python
])
