#!/usr/bin/env bash
# haulway-info --peer on the guest's Soft-RoCE: two good rails, then one dead, then both.
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"
[[ ${HAUL_TEST_GUEST:-} ]] || skip "it cuts rails, so it runs in the guest: test/verbs/check info"
rails=$(dirname "$0")/../verbs/guest/rails
info=("$build/tools/haulway-info" --option "engine=local,verbs,tcp")
trap '"$rails" heal 0 1; clean_up' EXIT

# between STATUS FILTER. The server's notify=tcp makes the two ends count as two hosts.
between() {
    local began=$SECONDS

    serve "${info[@]}" --option devices=rxe_b0,rxe_b1 --option notify=tcp --serve
    reports "$1" "$2" "${info[@]}" --option devices=rxe_a0,rxe_a1 --seconds 200 --peer "$address"
    wait "$server" || fail "the server failed: $(cat "$scratch/server")"
    echo "it took $((SECONDS - began)) s"
}

between 0 'all(passes("trial"; "auto", "verbs on rxe_a0", "verbs on rxe_a1",
    "verbs to peer\u0027s rxe_b0", "verbs to peer\u0027s rxe_b1"; "verbs/rdma"); .) and
    (row("trial"; "verbs on rxe_a1") | .nics == "rxe_a1" and .small_path == "verbs/staged")'

"$rails" netem 1 loss 100%
between 1 'fails("trial"; "verbs on rxe_a1"; ""; "no rail reaches"; "MTU") and
    fails("trial"; "verbs to peer\u0027s rxe_b1"; ""; "no rail reaches"; "cable") and
    all(passes("trial"; "auto", "verbs on rxe_a0", "verbs to peer\u0027s rxe_b0"; "verbs/rdma"); .)'

"$rails" netem 0 loss 100%
between 1 'fails("trial"; "auto"; ""; "from verbs/rdma to tcp/staged"; "GID") and
    row("trial"; "auto").works == "yes"'
