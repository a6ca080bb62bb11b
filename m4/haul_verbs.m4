# HAUL_VERBS: --with-verbs.
AC_DEFUN([HAUL_VERBS], [
HAUL_OPTIONAL([verbs], [VERBS], [infiniband/verbs.h], [build the verbs engine])
])
