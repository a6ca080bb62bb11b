# shellcheck shell=sh
# Sets $python and the environment for a test of this build's package, or skips the test.
# Source it in the build folder.
python=${HAUL_TEST_PYTHON:-python3}
if [ ! -e wheel/haulway/_binding.abi3.so ]; then
    echo "skipped: this build has no Python package; configure's summary says why"
    exit 77
fi
if ! "$python" -c 'import sys, numpy; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    echo "skipped: $python is older than 3.10 or lacks NumPy; set HAUL_TEST_PYTHON"
    exit 77
fi
if [ -z "${LD_PRELOAD:-}" ] && grep -Eq '__[at]san_init' wheel/haulway/_binding.abi3.so; then
    echo "skipped: Python loads a sanitized library only with the sanitizer's runtime in LD_PRELOAD"
    exit 77
fi
export PYTHONPATH="$PWD/wheel" PYTHONDONTWRITEBYTECODE=1 HAULWAY_BIND=127.0.0.1 UCX_NET_DEVICES=lo
