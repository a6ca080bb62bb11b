#!/usr/bin/env bash
# The tools between two ends: haulway-info's test of each engine, and the option key in both.
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"
info=$build/tools/haulway-info
bench=("$build/tools/haulway-bench" --json --rounds 1 --shape 4x4K)

# No GPU or NIC of this machine has a say in the results.
export CUDA_VISIBLE_DEVICES='' HAULWAY_ENGINE=local,tcp

fails 2 "is not HOST:PORT" "$info" --serve 7000
fails 2 "port" "$info" --peer localhost
fails 2 "one --serve to one end" "$info" --serve 127.0.0.1:0 --peer 127.0.0.1:1
fails 1 "set HAULWAY_KEY" "$info" --serve 192.0.2.1:0
fails 2 "--local tests one machine" "$info" --local --peer 127.0.0.1:1
fails 2 "from 5 to 3600" "$info" --local --seconds nan
fails 1 no_such_option "$info" --local --option no_such_option=1
fails 2 'not '\''\x1b[2J' "$info" --local --seconds $'\e[2J'
fails 2 "KEY=VALUE" "$info" --option engine --json
holds '.[0][0] | .section == "error" and (.value | contains("KEY=VALUE"))'
for typo in "--key=hush" "--option key:hush" "--option key= hush" "--option hush"; do
    # shellcheck disable=SC2086 # split on purpose
    fails 2 "--help" "$info" $typo --peer 127.0.0.1:1
    ! grep hush "$scratch/err" || fail "an error repeats the key"
done

serve timeout 120 "$info" --option key=right --option engine=local,tcp --serve
for pid in $(pgrep -P "$server"); do
    ! grep -a right "/proc/$pid/cmdline" || fail "ps shows the key"
done
! "$info" --option key=wrong --peer "$address" >"$scratch/out" || fail "a wrong key was served"
grep "same HAULWAY_KEY" "$scratch/out" || fail "no remedy names the key"
# shellcheck disable=SC2016 # these are jq's variables
HAULWAY_KEY=right HAULWAY_TIMEOUT=30s gives '.[0] |
    def f($item; $key): .[] | select(.item == $item and .key == $key).value;
    (f("auto"; "path") | startswith("local/")) and f("tcp"; "path") == "tcp/staged" and
    [f("auto", "tcp"; "encryption")] == ["local", "on"] and
    f("auto"; "limit") == "cpu" and (f("tcp"; "streams") | tonumber > 0) and
    (f("tcp"; "write_gbyte_per_s") | tonumber > 0) and f("ucx"; "works") == "no" and
    f("ucx"; "remedy") != ""' "$info" --json --seconds 110 --peer "$address"
holds '.[0] | map(select(.key == "result") | "\(.section) \(.item) \(.value)") == [
    "trial auto passed", "trial local passed", "trial verbs skipped", "trial ucx skipped",
    "trial tcp passed", "trial gpudirect skipped", "host host memory passed", "host gpu skipped",
    "peer_host host memory passed", "peer_host gpu skipped", "summary  passed"]'
holds '.[0] | any(.key == "one_machine")'
! grep -E 'right|[0-9a-f]{24}' "$scratch/out" "$scratch/server" || fail "a key or a blob is shown"
wait "$server" || fail "the server failed: $(cat "$scratch/server")"

prints '^  host memory +passed +local/' "$info" --local --seconds 110

# Hardware that is named and absent, or present without a driver. A guest's GPU does not count.
pci_device() {
    mkdir -p "$scratch/sys/bus/pci/devices/$1"
    (cd "$scratch/sys/bus/pci/devices/$1" && echo "$2" >vendor && echo "$3" >class && echo "$4" >uevent)
}
pci_device 0000:01:00.0 0x10de 0x030200 DRIVER=nouveau
pci_device 0000:02:00.0 0x10de 0x030200 DRIVER=vfio-pci
pci_device 0000:03:00.0 0x15b3 0x020700 DRIVER=mlx5_core
SYSFS_PATH=$scratch/sys reports 1 'fails("host"; "gpu driver"; ""; "0000:01:00.0"; "nvidia-smi") and
    fails("host"; "rdma driver"; ""; "0000:03:00.0"; "modprobe")' \
    env -u CUDA_VISIBLE_DEVICES -u HAULWAY_ENGINE "$info" --local
! SYSFS_PATH=$scratch/sys COLUMNS=60 HAULWAY_DEVICES=absent_0 "$info" --local >"$scratch/out" ||
    fail "an absent device passes"
[[ $(grep ^FAILED.on "$scratch/out") == *": devices" ]] || fail "not only the device has failed"
! grep 'driver  *FAILED' "$scratch/out" || fail "hardware that is left out has failed"
! sed -n '/^FAILED on/,/^$/p' "$scratch/out" | grep '.\{61\}' || fail "a line is too wide"

# A server that is frozen, and then one that is killed. Its listener still accepts the client.
serve "$info" --serve
kill -STOP "$server"
began=$SECONDS
reports 1 'fails("trial"; "auto"; ""; "did not answer"; "still runs") and
    row("peer_host"; "all checks").result == "not reached"' "$info" --seconds 5 --peer "$address"
((SECONDS - began <= 6 * ${HAUL_TEST_SCALE:-1})) || fail "it ran past its time"
kill -KILL "$server"
serve "$info" --serve
kill -STOP "$server"
rm "$scratch/out"
(eventually grep -qs '"link"' "$scratch/out" && kill -KILL "$server") &
reports 1 'fails("trial"; "auto"; ""; "the server is lost"; "still runs") and
    passes("host"; "host memory"; row("host"; "host memory").path)' \
    "$info" --seconds 110 --peer "$address"

serve timeout 120 "${bench[@]}" --option key=right --listen
fails 1 "this one has none" "${bench[@]}" --connect "$address"
fails 1 "differ in the option key" "${bench[@]}" --option key=wrong --connect "$address"
HAULWAY_KEY=" right " gives 'all(.bad_bytes == 0)' "${bench[@]}" --connect "$address"
wait "$server" || fail "the target failed: $(cat "$scratch/server")"

serve timeout 120 "${bench[@]}" --listen
fails 1 "has no option key" "${bench[@]}" --option key=right --connect "$address"
