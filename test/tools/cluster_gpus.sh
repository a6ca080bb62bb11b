#!/usr/bin/env bash
# haulway-info --local on simulated GPUs: a healthy machine passes, and each fault is found.
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"
[[ -e $build/test/gpu/sim/.libs/libcuda.so.1 ]] || skip "built without CUDA"
export LD_LIBRARY_PATH=$build/test/gpu/sim/.libs HAUL_TEST_GPUS=2
export HAULWAY_ENGINE=local HAULWAY_TIMEOUT=30s
test=("$build/tools/haulway-info" --local --seconds 500)
scale=${HAUL_TEST_SCALE:-1}

healthy() {
    # shellcheck disable=SC2016 # these are jq's variables
    HAUL_TEST_GPUS=3 reports 0 '[range(3) as $a | range(3) as $b | select($a != $b) |
        passes("host"; "gpu \($a) to gpu \($b)"; "local/cuda-ipc")] == [range(6) | true] and
        passes("host"; "gpu 2 to host memory"; "local/cuda-ipc") and
        row("host"; "gpu 0 to gpu 1").link == "unknown"' "${test[@]}"
}

# The simulated GPU is far slower than any of these links.
slow() {
    HAUL_TEST_GPU_LINK=nvswitch reports 1 '
        fails("host"; "gpu 1 to gpu 0"; "speed"; "(NVLink)"; "nvidia-smi nvlink") and
        fails("host"; "gpu 1 to host memory"; "speed"; "(PCIe 6 x16 of x32)"; "ACS") and
        [row("host"; "gpu 1 to gpu 0", "gpu 1 to host memory").link_gbyte_per_s] == ["450", "121"]
        ' "${test[@]}"
}

faults() {
    HAUL_TEST_GPU_FAULT=no-peer HAUL_TEST_GPU_LINK=nvlink reports 1 '
        fails("host"; "gpu 0 to gpu 1"; ""; "to local/cuda-host"; "topo -p2p") and
        (row("host"; "gpu 0 to gpu 1") | .revocation == "passed" and .link_gbyte_per_s == "150")
        ' "${test[@]}"
    HAUL_TEST_GPU_FAULT=wrong-bytes reports 1 \
        'fails("host"; "gpu 1 to gpu 0"; "bytes"; "wrong bytes"; "ACS")' "${test[@]}"
    HAUL_TEST_GPU_FAULT=late-write reports 1 '
        fails("host"; "gpu 0 to gpu 1"; "ordering"; "old bytes"; "relaxed ordering") and
        (row("host"; "gpu 0 to gpu 1") | .bytes == "passed" and .revocation == "not reached")
        ' "${test[@]}"
    HAUL_TEST_GPU_FAULT=not-ready reports 1 \
        'fails("host"; "gpu"; ""; "cuInit"; "nvidia-fabricmanager")' "${test[@]}"
}

hangs() {
    local began=$SECONDS

    HAUL_TEST_GPU_FAULT=hang-init reports 1 'fails("host"; "drivers"; ""; "hangs"; "dmesg")' \
        "${test[@]}" --seconds 5
    HAUL_TEST_GPU_FAULT=hang-map reports 1 '
        fails("host"; "gpu 1 to gpu 0"; ""; "did not end"; "dmesg") and
        row("host"; "gpu 1 to host memory").result == "not reached"
        ' "${test[@]}" --seconds $((20 * scale))
    ((SECONDS - began <= 6 + 20 * scale)) || fail "it ran past its time"
}

side_by_side slow healthy faults hangs
