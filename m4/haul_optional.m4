# HAUL_OPTIONAL(name, NAME, header, help, [default prefix])
#
# Adds --with-name[=PREFIX] for a library that is loaded at run time, so that only its header is
# needed. Sets HAVE_NAME (0 or 1, and a conditional), NAME_CPPFLAGS, NAME_LIBDIR (empty unless a
# prefix was given), haul_name_prefix, and haul_name for the summary.
AC_DEFUN([HAUL_OPTIONAL], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1@<:@=PREFIX@:>@], [$4 (default: if found)])],
  [], [with_$1=check])
haul_$1_prefix=
$2_CPPFLAGS=
$2_LIBDIR=
AS_CASE([$with_$1],
  [yes|check], [test -f "$5/include/$3" && haul_$1_prefix="$5"],
  [no], [],
  [test -f "$with_$1/include/$3" ||
     AC_MSG_ERROR([--with-$1=$with_$1: there is no include/$3 under that prefix])
   haul_$1_prefix=`cd "$with_$1" && pwd`
   $2_LIBDIR=$haul_$1_prefix/lib])
AS_CASE([$haul_$1_prefix], [""|/usr], [], [$2_CPPFLAGS="-isystem $haul_$1_prefix/include"])

haul_have=0
haul_$1="no (disabled)"
AS_IF([test "x$with_$1" != xno], [
  haul_saved=$CPPFLAGS
  CPPFLAGS="$CPPFLAGS $$2_CPPFLAGS"
  AC_CHECK_HEADER([$3],
    [haul_have=1 haul_$1="yes${haul_$1_prefix:+ ($haul_$1_prefix)}"],
    [test "x$with_$1" = xcheck || AC_MSG_ERROR([--with-$1 was given, but $3 was not found])
     haul_$1="no ($3 not found)"], [ ])
  CPPFLAGS=$haul_saved])
AC_DEFINE_UNQUOTED([HAVE_$2], [$haul_have], [1 if built with $1, else 0.])
AM_CONDITIONAL([HAVE_$2], [test $haul_have = 1])
AC_SUBST([$2_CPPFLAGS])
AC_SUBST([$2_LIBDIR])
])
