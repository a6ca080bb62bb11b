# One makefile for the whole tree. Each folder adds to it in its module.am.
ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -I$(top_srcdir) -I$(top_srcdir)/plugin/include \
	$(UCX_CPPFLAGS) $(VERBS_CPPFLAGS) $(CUDA_CPPFLAGS) $(NUMA_CPPFLAGS) $(OPENSSL_CPPFLAGS)
AM_CFLAGS = -std=gnu11 -pthread -fvisibility=hidden $(WARN_FLAGS) -Wstrict-prototypes \
	-Wmissing-prototypes $(SANITIZE_FLAGS)
AM_LDFLAGS = -pthread $(SANITIZE_FLAGS)

# Everything inside the shared object. Unit tests link it directly.
noinst_LTLIBRARIES = libinternal.la
libinternal_la_SOURCES =
nodist_libinternal_la_SOURCES =

lib_LTLIBRARIES =
bin_PROGRAMS =
noinst_PROGRAMS =
check_PROGRAMS =
check_SCRIPTS =
check_LTLIBRARIES =
TESTS =
BUILT_SOURCES =
CLEANFILES =
EXTRA_DIST =

pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = haulway.pc

include plugin/module.am
include plugin/gpu/module.am
include plugin/topo/module.am
include plugin/weights/module.am
include notify/module.am
include local_backend/module.am
include tcp_backend/module.am
include ucx_backend/module.am
include verbs_backend/module.am
include hosts/module.am
include tools/module.am
include python/module.am
include examples/module.am
include docs/module.am
include scripts/module.am
include test/module.am
include bench/module.am
