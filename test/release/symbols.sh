#!/usr/bin/env bash
# The shared object exports one function, links no library but OpenSSL, and cannot end its host.
set -euo pipefail
library=${1:-${HAUL_TEST_BUILD:?run this with make check}/.libs/libhaulway.so.1}
status=0

expect() {
    if [[ $2 != "$3" ]]; then
        echo "$1: expected '$2', found '$3'"
        status=1
    fi
}

# Symbols of the dynamic table whose section matches the awk condition.
symbols() {
    readelf -W --dyn-syms "$library" | awk "\$5 ~ /GLOBAL|WEAK/ && $1 { print \$8 }"
}

dynamic() {
    readelf -d "$library" | sed -n "s/.*($1).*\[\(.*\)\]/\1/p"
}

# shellcheck disable=SC2016 # awk's fields
defined='$7 != "UND" && $7 != "ABS"' undefined='$7 == "UND"'
expect exports 'haul_get_api@@HAULWAY_1' "$(symbols "$defined" | xargs)"
expect soname libhaulway.so.1 "$(dynamic SONAME)"
expect "libraries beyond the C library and OpenSSL" '' \
    "$(dynamic NEEDED | grep -vE '^(ld-linux|lib(c|m|dl|rt|pthread|gcc_s|ssl|crypto|[a-z]+san)\.so)' | xargs)"
expect "calls that a guest must not make" '' "$(symbols "$undefined" | sed 's/@.*//' |
    grep -xE '_?exit|abort|__assert_fail|errx?|signal|stdout|(__)?printf(_chk)?|puts|putchar' | xargs)"
expect "its own symbols left undefined" '' \
    "$(symbols "$undefined" | grep -E '^(hw|haul|ibv|ucp|ucs|numa)_|^cu[A-Z]' | xargs)"
# glibc ends a process that has no memory for those. Only assertions, under sanitizers, have any.
dynamic NEEDED | grep -q 'san\.so' || symbols "$undefined" | grep -q '^__[a-z]*san_' ||
    expect "uses of thread-local variables" '' \
        "$(readelf -W -r "$library" | grep -E 'DTPMOD|TLSDESC|TPOFF|TPREL' | xargs)"
expect "an executable stack" '' "$(readelf -W -l "$library" | grep 'GNU_STACK.*RWE')"
exit "$status"
