#!/usr/bin/env bash
# The examples on one host.
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"

prints '^done: hello, Haulway$' "$build/examples/minimal"
kv_pair "$build/examples" blobs
kv_pair "$build/examples" blobs --stream
kv_pair "$build/examples" rendezvous
kv_pair "$build/examples" rendezvous --stream

prints '^4 ranks, .* [1-9][0-9]* empty channels, [1-9][0-9]* ring wraps: every value matches' \
    "$build/examples/moe_exchange" --engine local
prints '^1 ranks' "$build/examples/moe_exchange" --ranks 1
prints '^7 ranks' "$build/examples/moe_exchange" --ranks 7
fails 2 usage "$build/examples/moe_exchange" --ranks 17
fails 1 "a rank failed" "$build/examples/moe_exchange" --engine none
