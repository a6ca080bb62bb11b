#!/usr/bin/env bash
# haulway-bench over a network path, self-started and with one end each.
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"
need_ucx
bench=("$build/tools/haulway-bench" --json --rounds 2 --engine ucx)
sound='all(.bad_bytes == 0 and .limit == "tcp" and .limit_gbps > 0 and (.path | startswith("ucx/")))'

gives "$sound" "${bench[@]}" --shape 1x8 --shape 3000x257 --shape 1x4M
gives "$sound" "${bench[@]}" --op read --paged --device lo --shape 2048x1K
gives "$sound" "${bench[@]}" --mode signal
gives '.[0] | .path == "notify/tcp" and .bad_bytes == 0' \
    "${bench[@]}" --mode notify-rate --shape 1000x64

timeout 120 "$build/tools/haulway-bench" --listen 127.0.0.1:0 2>"$scratch/target" &
target=$!
gives "$sound and length == 2" "${bench[@]}" --connect "127.0.0.1:$(port_in "$scratch/target")" \
    --peer-device lo --shape 64x64K --shape 1x8
wait "$target" || fail "the target failed: $(cat "$scratch/target")"
