# HAUL_UCX: --with-ucx. Headers older than 1.13 count as missing.
AC_DEFUN([HAUL_UCX], [
haul_saved=$CPPFLAGS
AS_CASE([$with_ucx], [""|yes|no|check], [], [CPPFLAGS="$CPPFLAGS -I$with_ucx/include"])
haul_ucx_old=no
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[#include <ucp/api/ucp_version.h>
#if UCP_API_MAJOR > 1 || UCP_API_MINOR >= 13
#error new enough
#endif]])], [haul_ucx_old=yes])
CPPFLAGS=$haul_saved
AS_IF([test $haul_ucx_old = yes], [AS_CASE([$with_ucx], [""|no|check], [with_ucx=no],
  [AC_MSG_ERROR([--with-ucx needs UCX 1.13 or later])])])

HAUL_OPTIONAL([ucx], [UCX], [ucp/api/ucp.h], [build the UCX engine])
AS_IF([test $haul_ucx_old = yes], [haul_ucx="no (older than 1.13)"])
AC_DEFINE_UNQUOTED([UCX_LIBDIR], ["$UCX_LIBDIR"], [Where to look for libucp first, or "".])
])
