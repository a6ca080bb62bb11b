#!/usr/bin/env bash
# The mode growth of haulway-bench runs every case at both sizes, and its figures add up.
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"
bench=("$build/tools/haulway-bench" --mode growth --rounds 1)
sound='all(.bad_bytes == 0 and .small_cpu_ms > 0 and .large == 10 * .small)'

gives "$sound" "${bench[@]}" --json --shape 300x100 --peers 20
holds 'map(.case) == ["first-post", "transfer-each", "register-named", "deregister", "withdraw",
    "prepare-inside", "busy-leases", "find-peer", "past-peers", "peer-rounds"]'
holds 'map(.large) == [300, 300, 300, 300, 300, 300, 300, 20, 20, 20]'
holds '.[6].busy_leases == 300 and .[9].path == "local/map"'
holds 'all(.ratio * .small_cpu_ms / .large_cpu_ms - 1 | fabs < 0.001)'
holds '.[0].path == "local/map" and .[2].path == "" and .[0].heap_per_peer == null'

gives "$sound and map(.case) == [\"first-post\", \"withdraw\"] and .[0].path == \"local/ring\"" \
    "${bench[@]}" --json --shape 50x8 --peers 10 --memory host --option staging=always \
    --case withdraw --case first-post

# More peers than one target holds, and the table.
prints '^find-peer +- +51 +510 ' "${bench[@]}" --case find-peer --peers 510

fails 2 "need --mode growth" "$build/tools/haulway-bench" --peers 10
fails 2 "--peers wants a multiple of 10" "${bench[@]}" --peers 15
fails 2 "wants a multiple of 10 below 1048576" "${bench[@]}" --shape 15x8
fails 2 "--case wants one of first-post" "${bench[@]}" --case all
fails 2 "host or shared memory" "${bench[@]}" --memory cuda
fails 2 "takes no --op" "${bench[@]}" --op read
fails 2 "starts its own peers" "${bench[@]}" --listen 127.0.0.1:0
