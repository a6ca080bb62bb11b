#!/usr/bin/env bash
# Each program that claims to check its data notices a library that loses the end of a transfer.
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"

export HAUL_TEST_REAL_LIBRARY=$build/.libs/libhaulway.so.1
cp "$build/test/tools/.libs/lossy.so" "$scratch/libhaulway.so.1"
cp "$build"/tools/haulway-{bench,info} "$build"/examples/{kv_prefill,kv_decode,moe_exchange} "$scratch"

for op in write read; do
    for mode in transfer signal prepare notify-latency; do
        fails 1 "1 bytes were wrong" "$scratch/haulway-bench" --json --rounds 1 --op "$op" \
            --mode "$mode" --shape 8x100
        holds '.[0].bad_bytes == 1'
    done
done
fails 1 "2 bytes were wrong" "$scratch/haulway-bench" --rounds 1 --mode scale --threads 2
fails 1 "bytes were wrong" "$scratch/haulway-bench" --rounds 1 --mode notify-rate --shape 4x64
fails 1 "bytes were wrong" "$scratch/haulway-bench" --json --rounds 1 --mode growth --shape 20x8 \
    --peers 10
holds 'map(.bad_bytes) == [2, 22, 0, 0, 22, 22, 2, 0, 43, 2]'
fails 1 "is wrong" "$scratch/moe_exchange"

CUDA_VISIBLE_DEVICES='' reports 1 'fails("host"; "host memory"; "bytes"; "wrong bytes"; "report")' \
    "$scratch/haulway-info" --local
CUDA_VISIBLE_DEVICES='' HAUL_TEST_LOSSY=lease reports 1 \
    'fails("host"; "host memory"; "revocation"; "did not fail after its lease"; "report")' \
    "$scratch/haulway-info" --local
CUDA_VISIBLE_DEVICES='' HAUL_TEST_LOSSY=region reports 1 \
    'fails("host"; "host memory"; "revocation"; "landed after their region"; "report")' \
    "$scratch/haulway-info" --local

"$scratch/kv_prefill" --blobs "$scratch" &
fails 1 "is wrong" "$scratch/kv_decode" --blobs "$scratch"
