#!/usr/bin/env bash
# haulway-info --peer on simulated NICs and GPUs: GPUDirect passes, and each fall-back is found.
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"
[[ -e $build/test/gpu/sim/.libs/libcuda.so.1 ]] || skip "built without CUDA"
[[ -e $build/test/verbs/sim/.libs/libibverbs.so.1 ]] || skip "built without libibverbs"
export LD_LIBRARY_PATH=$build/test/gpu/sim/.libs:$build/test/verbs/sim/.libs
export HAUL_TEST_NICS=1 HAULWAY_ENGINE=local,verbs HAULWAY_TIMEOUT=30s
info=$build/tools/haulway-info

# between GPUS PEER_GPUS STATUS FILTER
between() {
    export HAUL_TEST_FABRIC=$scratch/fabric
    : >"$HAUL_TEST_FABRIC"
    HAUL_TEST_GPUS=$2 serve timeout 600 "$info" --serve
    HAUL_TEST_GPUS=$1 reports "$3" "$4" "$info" --seconds 500 --peer "$address"
    wait "$server" || fail "the server failed: $(cat "$scratch/server")"
}

healthy() {
    between 2 2 0 'passes("trial"; "gpu 1 to peer\u0027s gpu 1"; "verbs/rdma") and
        passes("trial"; "verbs to peer\u0027s sim0"; "verbs/rdma") and
        passes("peer_host"; "gpu 1 to gpu 0"; "local/cuda-ipc") and
        (row("trial"; "gpu 0 to peer\u0027s gpu 0") | .small_path == "verbs/gpu-ring" and
            .nics == "sim0" and .link == "InfiniBand 400G" and .speed == "measured")'
}

no_gpudirect_and_a_port_down() {
    HAUL_TEST_NICS=2 HAUL_TEST_NIC_FAULT=no-gpudirect,down between 0 1 1 '
        fails("trial"; "host memory to peer\u0027s gpu 0"; ""; "to verbs/staged"; "modprobe") and
        fails("trial"; "gpus at both ends"; ""; "this machine has none"; "CUDA_VISIBLE") and
        fails("trial"; "verbs on sim1"; ""; "is down"; "cable") and
        fails("trial"; "verbs to peer\u0027s sim1"; ""; "is down"; "option devices") and
        passes("trial"; "verbs on sim0"; "verbs/rdma")'
}

# The NIC also gets a place on the PCI bus, so its rate counts as real.
iommu() {
    local device=devices/pci0000:00/0000:00:01.0

    export SYSFS_PATH=$scratch/sys
    mkdir -p "$SYSFS_PATH"/{"$device",class/infiniband/sim0}
    ln -s "../../../$device" "$SYSFS_PATH/class/infiniband/sim0/device"
    echo "32.0 GT/s PCIe" >"$SYSFS_PATH/$device/current_link_speed"
    echo 8 >"$SYSFS_PATH/$device/current_link_width"
    echo 16 >"$SYSFS_PATH/$device/max_link_width"
    HAUL_TEST_NIC_FAULT=iommu between 1 0 1 '
        fails("trial"; "gpu 0 to peer\u0027s host memory"; ""; "cannot reach it"; "iommu=pt") and
        fails("trial"; "verbs on sim0"; "speed"; "(PCIe 5 x8 of x16)"; "ib_write_bw")'
}

side_by_side iommu healthy no_gpudirect_and_a_port_down
