#!/usr/bin/env bash
# The public header compiles alone, as C99 and as C++, and no constant in it has changed.
set -euo pipefail
source=${HAUL_TEST_SOURCE:?run this with make check}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
strict=(-Wall -Wextra -Wpedantic -Wconversion -Werror -fsyntax-only -I"$source/plugin/include")

cat >"$scratch/host.c" <<'END'
#include <haulway.h>
#include <haulway.h>
#include <haulway_device.cuh>
int main(void) { return haul_get_api(HAUL_ABI_VERSION)->xfer_wait(0, HAUL_FOREVER); }
END
for compiler in {cc,clang}\ -std=c{99,11} {c++,clang++}\ -xc++\ -std=c++{11,20}; do
    command -v "${compiler%% *}" >/dev/null || continue
    echo "$compiler"
    $compiler "${strict[@]}" "$scratch/host.c"
done

# Flags and codes are no part of any type, so abidiff cannot see them.
{
    echo '#include <haulway.h>'
    awk '{ printf "_Static_assert((long long)(%s) == %s, \"%s changed\");\n", $1, $2, $1 }' \
        "$source/test/release/constants"
} >"$scratch/constants.c"
cc -std=c11 "${strict[@]}" "$scratch/constants.c"

unlisted=$(grep -oE '(#define HAUL_[A-Z0-9_]+|HAUL_[A-Z0-9_]+( =|,| \}|$))' "$source/plugin/include/haulway.h" |
    grep -oE 'HAUL_[A-Z0-9_]+' | sort -u |
    grep -vxFf <(echo HAUL_LIBRARY; cut -d ' ' -f 1 "$source/test/release/constants") || true)
if [[ $unlisted ]]; then
    echo "add these to test/release/constants: $unlisted"
    exit 1
fi
