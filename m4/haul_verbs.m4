# HAUL_VERBS: --with-verbs. Headers older than rdma-core 35 count as missing.
AC_DEFUN([HAUL_VERBS], [
haul_saved=$CPPFLAGS
AS_CASE([$with_verbs], [""|yes|no], [], [CPPFLAGS="$CPPFLAGS -I$with_verbs/include"])
AC_PREPROC_IFELSE([AC_LANG_SOURCE([[#include <infiniband/verbs.h>]])],
  [AC_CHECK_DECL([ibv_is_fork_initialized], [],
     [AS_CASE([$with_verbs],
        [""|no], [with_verbs=no haul_old_verbs=yes],
        [AC_MSG_ERROR([--with-verbs needs rdma-core 35 or later])])],
     [[#include <infiniband/verbs.h>]])])
CPPFLAGS=$haul_saved
HAUL_OPTIONAL([verbs], [VERBS], [infiniband/verbs.h], [build the verbs engine])
AS_IF([test "x$haul_old_verbs" = xyes], [haul_verbs="no (rdma-core is older than 35)"])
])
