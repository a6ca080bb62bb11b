# shellcheck shell=bash
# What the tests of the tools and the examples share.
set -euo pipefail
build=${HAUL_TEST_BUILD:?run this with make check}
scratch=$(mktemp -d)
export HAULWAY_BIND=127.0.0.1 UCX_NET_DEVICES=lo
TSAN_OPTIONS+=" suppressions=$(realpath "$(dirname "${BASH_SOURCE[0]}")")/tsan.supp"
export TSAN_OPTIONS

clean_up() {
    local job

    for job in $(jobs -p); do
        kill "$job" 2>/dev/null || true
    done
    rm -rf "$scratch"
}
trap clean_up EXIT

fail() {
    echo "FAIL: $*" >&2
    exit 1
}

skip() {
    echo "SKIP: $*"
    exit 77
}

command -v jq >/dev/null || skip "jq is not installed"

need_ucx() {
    grep -q '^#define HAVE_UCX 1' "$build/config.h" || skip "built without UCX"
}

# prints PATTERN COMMAND...: it succeeds, with a line of output that matches.
prints() {
    echo "+ ${*:2}"
    timeout 120 "${@:2}" | tee "$scratch/out" || fail "it failed"
    grep -qE -- "$1" "$scratch/out" || fail "no line matches: $1"
}

# gives FILTER COMMAND...: it succeeds, and the jq filter is true of the array of its JSON values.
gives() {
    prints . "${@:2}"
    holds "$1"
}

holds() {
    jq -es "$1" "$scratch/out" >/dev/null || fail "this does not hold: $1"
}

# fails STATUS TEXT COMMAND...: it exits with that status, and its error has that text.
fails() {
    local status=0

    echo "+ ${*:3}"
    timeout 120 "${@:3}" >"$scratch/out" 2>"$scratch/err" || status=$?
    cat "$scratch/out" "$scratch/err"
    [[ $status == "$1" ]] || fail "exit status $status, not $1"
    grep -qF -- "$2" "$scratch/err" || fail "the error lacks: $2"
}

# eventually COMMAND...: it succeeds within a minute.
eventually() {
    local deadline=$((SECONDS + 60))

    until "$@"; do
        ((SECONDS < deadline)) || fail "never true: $*"
        sleep 0.02
    done
}

# The port that a program in the background says it listens on.
port_in() {
    eventually grep -qs '^.*listening on .*[0-9]$' "$1"
    sed -n 's/.*listening on .*[: ]\([0-9]*\)$/\1/p' "$1"
}

# kv_pair FOLDER blobs|rendezvous [DECODE_FLAG]: runs the KV examples that are in that folder.
kv_pair() {
    local meet=(--blobs "$scratch") decode

    rm -f "$scratch/decode"
    [[ $2 == blobs ]] || meet=(--listen 127.0.0.1:0)
    timeout 120 "$1/kv_decode" "${meet[@]}" "${@:3}" >"$scratch/decode" &
    decode=$!
    [[ $2 == blobs ]] || meet=(--connect "127.0.0.1:$(port_in "$scratch/decode")")
    prints "writing by ${HAULWAY_ENGINE:-local}/" "$1/kv_prefill" "${meet[@]}"
    wait "$decode" || fail "kv_decode failed"
    grep 'verified 32 layers' "$scratch/decode" || fail "kv_decode verified nothing"
}
