#!/usr/bin/env bash
# haulway-info on this machine and on a blob, as text and as JSON.
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"
info=$build/tools/haulway-info

prints '^Usage' "$info" --help
gives '.[0] | all(keys == ["item", "key", "section", "value"])' "$info" --json
for engine in local ucx verbs tcp; do
    holds ".[0] | any(.section == \"engine\" and .item == \"$engine\")"
done
HAULWAY_TIMEOUT=77s gives '.[0] | any(.item == "timeout" and .value == "77s")' "$info" --json
prints ' 33s$' "$info" --option timeout=33s
prints '^engine$' "$info" --option key=do-not-show-this
! grep -q do-not-show-this "$scratch/out" || fail "the key is shown"
fails 1 no_such_option "$info" --option no_such_option=1
fails 2 "unknown flag --all" "$info" --all

# kv_decode leaves its blob in the folder while it waits for kv_prefill's.
"$build/examples/kv_decode" --blobs "$scratch" &
blob=$scratch/decode.blob
eventually test -e "$blob"
gives '.[0] | any(.value == "decode") and any(.value == "kv" or .item == "kv")' \
    "$info" --json --blob "$blob"
prints decode "$info" --blob - <"$blob"

head -c -1 "$blob" >"$scratch/short"
fails 1 HAUL_EBLOB "$info" --json --blob "$scratch/short"
holds '.[0] | map(.section) == ["error"]'
fails 1 HAUL_EBLOB "$info" --blob "$0"
fails 1 "cannot decode the blob" "$info" --blob /dev/null
fails 1 "cannot open" "$info" --blob "$scratch/absent"
fails 1 "cannot read" "$info" --blob "$scratch"

# A copy finds the library beside it, not that of the build tree.
cp "$info" "$build/.libs/libhaulway.so.1" "$scratch"
prints "file +$(realpath "$scratch")/" "$scratch/haulway-info"
