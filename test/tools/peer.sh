#!/usr/bin/env bash
# The tools between two ends: haulway-info's test of each engine, and the option key in both.
# shellcheck source=test/tools/common.sh
source "$(dirname "$0")/common.sh"
info=$build/tools/haulway-info
bench=("$build/tools/haulway-bench" --json --rounds 1 --shape 4x4K)

# serve COMMAND...: starts it, and sets `server` and `address`.
serve() {
    rm -f "$scratch/server"
    timeout 120 "$@" 127.0.0.1:0 2>"$scratch/server" &
    server=$!
    address=127.0.0.1:$(port_in "$scratch/server")
}

fails 2 "is not HOST:PORT" "$info" --serve 7000
fails 2 "port" "$info" --peer localhost
fails 2 "one --serve to one end" "$info" --serve 127.0.0.1:0 --peer 127.0.0.1:1
fails 1 "needs the option key" "$info" --serve 192.0.2.1:0

serve "$info" --option key=right --option engine=local,tcp --serve
! "$info" --option key=wrong --peer "$address" >"$scratch/out" || fail "a wrong key was served"
grep "same HAULWAY_KEY" "$scratch/out" || fail "no remedy names the key"
# shellcheck disable=SC2016 # these are jq's variables
HAULWAY_KEY=right HAULWAY_TIMEOUT=30s gives '.[0] |
    def f($item; $key): .[] | select(.item == $item and .key == $key).value;
    (f("auto"; "path") | startswith("local/")) and f("tcp"; "path") == "tcp/staged" and
    [f("auto", "tcp"; "encryption")] == ["local", "on"] and
    f("auto"; "limit") == "cpu" and (f("tcp"; "streams") | tonumber > 0) and
    (f("tcp"; "write_gbyte_per_s") | tonumber > 0) and f("ucx"; "works") == "no" and
    f("ucx"; "remedy") != ""' "$info" --json --peer "$address"
wait "$server" || fail "the server failed: $(cat "$scratch/server")"

serve "${bench[@]}" --option key=right --listen
fails 1 "this one has none" "${bench[@]}" --connect "$address"
fails 1 "differ in the option key" "${bench[@]}" --option key=wrong --connect "$address"
HAULWAY_KEY=" right " gives 'all(.bad_bytes == 0)' "${bench[@]}" --connect "$address"
wait "$server" || fail "the target failed: $(cat "$scratch/server")"

serve "${bench[@]}" --listen
fails 1 "has no option key" "${bench[@]}" --option key=right --connect "$address"
