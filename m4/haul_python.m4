# HAUL_PYTHON: the Python package needs an interpreter that has its headers and Cython.
AC_DEFUN([HAUL_PYTHON], [
AC_ARG_VAR([PYTHON], [builds the Python package: 3.10 or later, with Cython 3.1 (default: python3)])
AC_ARG_WITH([python], [AS_HELP_STRING([--with-python], [build the Python package (default: if found)])],
  [], [with_python=check])
: "${PYTHON:=python3}"
AC_MSG_CHECKING([whether $PYTHON can build the Python package])
haul_python_include=`"$PYTHON" -c 'import sys, sysconfig, Cython
assert sys.version_info >= (3, 10) and tuple(map(int, Cython.__version__.split(".")@<:@:2@:>@)) >= (3, 1)
print(sysconfig.get_path("include"))' 2>&AS_MESSAGE_LOG_FD`
AS_IF([test "x$with_python" = xno], [haul_python="no (disabled)"],
  [test -z "$haul_python_include"], [haul_python="no ($PYTHON is older than 3.10, or lacks Cython 3.1)"],
  [test ! -f "$haul_python_include/Python.h"], [haul_python="no (Python.h not found: install python3-dev)"],
  [haul_python=yes])
AC_MSG_RESULT([$haul_python])
AS_IF([test "x$with_python" = xyes && test "$haul_python" != yes],
  [AC_MSG_ERROR([the Python package cannot be built: $haul_python])])
AC_SUBST([PYTHON_CPPFLAGS], ["-isystem $haul_python_include"])
AM_CONDITIONAL([HAVE_PYTHON], [test "$haul_python" = yes])
])
