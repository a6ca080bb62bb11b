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
        kill -CONT "$job" 2>/dev/null || true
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

# reports STATUS FILTER COMMAND...: a test of haulway-info's exits with that status, each check that
# has failed or was not reached has a reason and a remedy, and the filter is true. In the filter:
#   row(SECTION; ITEM)                           is a check's keys, as an object
#   passes(SECTION; ITEM; PATH)                  it has passed each step, on that path
#   fails(SECTION; ITEM; STEP; REASON; REMEDY)   it has failed, in that step unless that is ""
reports() {
    local status=0

    echo "+ ${*:3}"
    timeout 600 "${@:3}" --json >"$scratch/out" || status=$?
    jq -r '.[] | select(.key | test("result|reason|^path")) | join("  ")' "$scratch/out"
    [[ $status == "$1" ]] || fail "exit status $status, not $1"
    # shellcheck disable=SC2016 # these are jq's variables
    holds '.[0] |
        def row($s; $i): map(select(.section == $s and .item == $i)) | from_entries;
        def passes($s; $i; $path): row($s; $i) | .path == $path and .works == "yes" and
            ([.result, .bytes, .ordering, .revocation] | unique == ["passed"]) and
            .busy == (if $i | contains("gpu") then "passed" else "skipped" end) and
            (.read_gbyte_per_s | tonumber > 0);
        def fails($s; $i; $step; $reason; $remedy): row($s; $i) | .result == "failed" and
            ($step == "" or .[$step] == "failed") and (.reason | contains($reason)) and
            (.remedy | contains($remedy));
        (group_by([.section, .item]) | map(select(.[0].section != "summary") | from_entries) |
            all(.result != "failed" and .result != "not reached" or (.reason and .remedy))) and
        ('"$2"')'
}

# serve COMMAND...: starts it with an address to listen on, and sets `server` and `address`.
# shellcheck disable=SC2034 # the caller uses them
serve() {
    rm -f "$scratch/server"
    "$@" 127.0.0.1:0 2>"$scratch/server" &
    server=$!
    address=127.0.0.1:$(port_in "$scratch/server")
}

# in_folder FOLDER FUNCTION: in the background, runs it with that scratch folder.
in_folder() {
    scratch=$1
    trap clean_up EXIT
    "$2"
}

# side_by_side FUNCTION...: runs them at once, each with a scratch folder of its own. Sanitizers
# make simulated devices slow, so ASan runs only the first. TSan runs none: the tool has no threads.
side_by_side() {
    local name status=0
    local -A started

    ! grep -q __tsan_init "$build/tools/haulway-info" || skip "it is too slow under TSan"
    ! grep -q __asan_init "$build/tools/haulway-info" || set -- "$1"

    for name; do
        mkdir "$scratch/$name"
        in_folder "$scratch/$name" "$name" >"$scratch/$name.log" 2>&1 &
        started[$name]=$!
    done
    for name; do
        wait "${started[$name]}" || status=1
        cat "$scratch/$name.log"
    done
    return "$status"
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
