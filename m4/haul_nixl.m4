# HAUL_NIXL: --with-nixl and --with-abseil.
AC_DEFUN([HAUL_NIXL], [
haul_nixl=no
])
