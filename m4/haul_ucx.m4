# HAUL_UCX: --with-ucx.
AC_DEFUN([HAUL_UCX], [
HAUL_OPTIONAL([ucx], [UCX], [ucp/api/ucp.h], [build the UCX engine])
])
