# HAUL_NIXL: --with-nixl and --with-abseil. The backend needs their headers, and links neither.
# Sets the conditional HAVE_NIXL, NIXL_CPPFLAGS, and haul_nixl for the summary.
AC_DEFUN([HAUL_NIXL], [
AC_ARG_WITH([nixl], [AS_HELP_STRING([--with-nixl@<:@=DIR@:>@],
  [build the NIXL backend, from a NIXL install or source tree (default: if found)])],
  [], [with_nixl=check])
AC_ARG_WITH([abseil], [AS_HELP_STRING([--with-abseil=DIR],
  [the Abseil install or source tree whose log headers NIXL includes])], [], [with_abseil=check])

haul_nixl_dir=
AS_CASE([$with_nixl],
  [no], [],
  [yes|check], [for haul_dir in /opt/nvidia/nvda_nixl /usr/local /usr; do
     AS_IF([test -f "$haul_dir/include/backend/backend_plugin.h"], [haul_nixl_dir=$haul_dir; break])
   done],
  [test -d "$with_nixl" || AC_MSG_ERROR([--with-nixl=$with_nixl: there is no such folder])
   haul_nixl_dir=`cd "$with_nixl" && pwd`])

NIXL_CPPFLAGS=
AS_IF([test "x$with_nixl" = xno], [haul_nixl="no (disabled)"],
  [test -z "$haul_nixl_dir"], [haul_nixl="no (NIXL's headers not found)"],
  [test -f "$haul_nixl_dir/include/backend/backend_plugin.h"],
    [_HAUL_NIXL_INCLUDE([$haul_nixl_dir], [include include/utils])
     _HAUL_NIXL_COMPILE],
  [test -f "$haul_nixl_dir/src/api/cpp/backend/backend_plugin.h"],
    [_HAUL_NIXL_INCLUDE([$haul_nixl_dir], [src/api/cpp src/utils src/core/telemetry])
     _HAUL_NIXL_COMPILE],
  [haul_nixl="no (no backend/backend_plugin.h in $haul_nixl_dir/include or src/api/cpp)"])

AS_CASE([$with_nixl,$haul_nixl], [check,*|no,*|*,yes*], [],
  [AC_MSG_ERROR([--with-nixl was given, but the backend cannot be built: ${haul_nixl@%:@no }])])
AM_CONDITIONAL([HAVE_NIXL], [test "${haul_nixl%% *}" = yes])
AC_SUBST([NIXL_CPPFLAGS])
])

# _HAUL_NIXL_INCLUDE(root, folders). Naming /usr/include would break the C++ library's headers.
AC_DEFUN([_HAUL_NIXL_INCLUDE], [
for haul_dir in $2; do
  test "$1/$haul_dir" = /usr/include || NIXL_CPPFLAGS="$NIXL_CPPFLAGS -isystem $1/$haul_dir"
done
])

AC_DEFUN([_HAUL_NIXL_COMPILE], [
AS_CASE([$with_abseil],
  [yes|no|check], [],
  [AS_IF([test -f "$with_abseil/include/absl/log/log.h"], [haul_abseil_include=include],
     [test -f "$with_abseil/absl/log/log.h"], [haul_abseil_include=.],
     [AC_MSG_ERROR([--with-abseil=$with_abseil: there is no absl/log/log.h in it or its include])])
   haul_abseil_dir=`cd "$with_abseil" && pwd`
   _HAUL_NIXL_INCLUDE([$haul_abseil_dir], [$haul_abseil_include])])

AC_LANG_PUSH([C++])
haul_saved=$CXXFLAGS
CXXFLAGS="$CXXFLAGS -std=c++20 $NIXL_CPPFLAGS"
AC_MSG_CHECKING([whether NIXL's backend headers compile])
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <backend/backend_plugin.h>]])],
  [haul_nixl="yes ($haul_nixl_dir)"],
  [AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <absl/log/log.h>]])],
    [haul_nixl="no (NIXL's headers do not compile: see config.log)"],
    [haul_nixl="no (it needs C++20 and Abseil's absl/log/log.h: see --with-abseil)"])])
AC_MSG_RESULT([${haul_nixl%% *}])
CXXFLAGS=$haul_saved
AC_LANG_POP([C++])
])
