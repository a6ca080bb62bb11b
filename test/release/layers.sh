#!/usr/bin/env bash
# The library's layers run one way. Each folder includes and calls only itself and the folders listed
# for it, and no object file is in a circle with another.
set -euo pipefail
cd "${HAUL_TEST_SOURCE:?run this with make check}"

below_engines='plugin/base plugin/engine plugin/gpu plugin/topo'
core=plugin/core
below_wire="$below_engines notify"
below_state="$below_wire $core/wire"
below_channel="$below_state $core/state"
below_ends="$below_channel $core/channel"
below_progress="$below_ends $core/initiator $core/target"
below_entry="$below_progress $core/progress"
declare -A allowed=(
    [plugin/include]=''
    [plugin/base]=''
    [plugin/engine]='plugin/base plugin/include' # by its path, in headers that nvcc reads too
    [plugin/weights]='plugin/base plugin/include'
    [plugin/gpu]='plugin/base plugin/engine plugin/include plugin/weights'
    [plugin/topo]='plugin/base plugin/engine'
    [notify]='plugin/base'
    [local_backend]=$below_engines
    [tcp_backend]="$below_engines notify"
    [ucx_backend]="$below_engines notify"
    [verbs_backend]=$below_engines
    [plugin/core/wire]=$below_wire
    [plugin/core/state]=$below_state
    [plugin/core/channel]=$below_channel
    [plugin/core/initiator]=$below_ends
    [plugin/core/target]=$below_ends
    [plugin/core/progress]=$below_progress
    [plugin/core/entry]=$below_entry
    [plugin/core/team]="$below_entry $core/entry"
    [plugin/abi]="$below_entry $core/entry $core/team plugin/weights"
    [hosts]=''
    [tools]=''
    [bench/tool]='tools/common'
    [examples]=''
)
status=0

complain() {
    echo "$*"
    status=1
}

# Whether that folder may use that file.
may_use() {
    local below

    for below in "$1" ${allowed[$1]}; do
        [[ $2 != "$below"/* || $2 == *..* ]] || return 0
    done
    return 1
}

check_folders() {
    local path

    for path in plugin/*/ "$core"/*/ *_backend/; do
        [[ $path == "$core"/ || -v allowed[${path%/}] ]] ||
            complain "$path is no known layer: add it to $0"
    done
    for path in "$core"/*.[ch]; do
        [[ ! -e $path ]] || complain "$path lies in none of core's layers"
    done
}

check_includes() {
    local folder file line text header checked=0

    for folder in "${!allowed[@]}"; do
        while IFS=: read -r file line text; do
            header=${text#*[\"<]}
            header=${header%[\">]*}
            # Others are the system's, the public header, config.h, or a neighbour's.
            [[ $header == */* && (-d ${header%/*} || $header == *..*) ]] || continue
            checked=$((checked + 1))
            may_use "$folder" "$header" || complain "$file:$line: $folder may not include $header"
        done < <(grep -rnE '^ *# *include' "$folder" --include='*.'{c,h,cpp,cu,cuh})
    done
    echo "$checked includes"
    ((checked > 0)) || complain "found no include"
}

# Prints "USER DEFINER SYMBOL" for each symbol that one of the library's object files takes from
# another. The list of engines is left out: engines call core's services, and core names them once.
references() {
    local objects

    cd "${HAUL_TEST_BUILD:?}"
    # shellcheck disable=SC2016 # make expands it
    mapfile -t objects < <(MAKEFLAGS='' make -s list-objects \
        --eval 'list-objects: ; @printf "%s\n" $(libinternal_la_OBJECTS)' |
        sed -E 's,([^/]*)\.lo$,.libs/\1.o,')
    nm -A -P -g "${objects[@]}" | awk '
        { sub(/\.libs\//, "", $1); sub(/\.o:$/, "", $1) }
        $3 == "U" { used[$1 " " $2]; next }
        { definer[$2] = $1 }
        END {
            for (pair in used) {
                split(pair, part, " ")
                if (part[2] in definer && part[2] !~ /^hw_[a-z]+_engine$/)
                    print part[1], definer[part[2]], part[2]
            }
        }'
}

check_calls() {
    local calls user definer symbol

    calls=$(references)
    echo "$(wc -l <<<"$calls") references between object files"
    [[ -n $calls ]] || complain "found no reference"
    # A header of plugin/engine declares core's services, so includes alone do not show these.
    while read -r user definer symbol; do
        [[ $user != "$core"/* ]] || may_use "${user%/*}" "$definer" ||
            complain "$user.c may not use $symbol of $definer.c"
    done <<<"$calls"
    cut -d' ' -f1,2 <<<"$calls" | tsort >/dev/null ||
        complain "these object files are in a circle"
}

check_folders
check_includes
check_calls
exit "$status"
