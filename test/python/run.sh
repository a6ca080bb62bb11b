#!/bin/sh
# Tests the Python package of this build. Run it in the build folder. HAUL_TEST_PYTHON
# names a Python with NumPy. Arguments go to unittest, such as -k reshape.
set -eu

# shellcheck source=test/python/environment.sh
. "$(dirname "$0")/environment.sh"
exec timeout 300 "$python" -m unittest discover -v -s "$(dirname "$0")" "$@"
