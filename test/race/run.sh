#!/bin/sh
# Tests the race's scripts. Run it in the build folder.
python=${HAUL_TEST_PYTHON:-python3}
if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null; then
    echo "skipped: the race needs Python 3.10"
    exit 77
fi
PYTHONDONTWRITEBYTECODE=1 exec "$python" -m unittest discover -v -s "$(dirname "$0")"
