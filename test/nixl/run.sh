#!/bin/sh
# Tests the NIXL backend through the wheel that HAUL_TEST_PYTHON (python3) has installed.
# Run it in the build folder. Arguments go to unittest, such as -k release.
set -eu

here=$(cd "$(dirname "$0")" && pwd)
python=${HAUL_TEST_PYTHON:-python3}
plugin=$PWD/hosts/nixl/.libs/libplugin_HAULWAY.so

skip() {
    echo "skipped: $1"
    exit 77
}

[ -f "$plugin" ] || skip "the NIXL backend is not built; configure with --with-nixl"
site=$("$python" -c 'import nixl, pathlib; print(pathlib.Path(nixl.__file__).parents[1])' \
    2>/dev/null) || skip "$python cannot import nixl; set HAUL_TEST_PYTHON to one that can"
if [ -z "${LD_PRELOAD:-}" ] && grep -Eq '__[at]san_init' "$plugin"; then
    skip "Python loads a sanitized backend only with the sanitizer's runtime in LD_PRELOAD"
fi

# The backend is enabled in a copy of the wheel that is made of links; the wheel stays as it is.
copy=$(mktemp -d)
trap 'rm -rf "$copy"' EXIT
cp -Rs "$site"/nixl* "$site"/.nixl* "$copy"
export PYTHONPATH="$copy${PYTHONPATH:+:$PYTHONPATH}" PYTHONDONTWRITEBYTECODE=1
"$python" "$here/../../hosts/nixl/enable.py" --plugin "$plugin" --site "$copy"

unset NIXL_PLUGIN_DIR NIXL_ETCD_ENDPOINTS
grep -q 'HAVE_UCX 1' config.h && export HAUL_TEST_UCX=yes
export HAULWAY_BIND=127.0.0.1 UCX_NET_DEVICES=lo NIXL_LOG_LEVEL=WARN
# The wheels' own UCX crashes at exit once it has loaded its InfiniBand module, Haulway or not.
export UCX_MODULES=^ib
timeout 600 "$python" -m unittest discover -v -s "$here" "$@"
