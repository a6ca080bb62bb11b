# HAUL_NUMA: --with-numa.
AC_DEFUN([HAUL_NUMA], [
HAUL_OPTIONAL([numa], [NUMA], [numaif.h], [place memory and threads with libnuma])
])
