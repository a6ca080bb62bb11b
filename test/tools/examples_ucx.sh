#!/usr/bin/env bash
# Runs the examples over UCX and TCP, with nothing changed but options.
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"
need_ucx
export HAULWAY_NOTIFY=tcp

prints '^4 ranks, .* every value matches' "$build/examples/moe_exchange" --engine ucx
export HAULWAY_ENGINE=ucx
kv_pair "$build/examples" blobs
kv_pair "$build/examples" rendezvous --stream
