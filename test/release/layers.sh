#!/usr/bin/env bash
# Includes run one way: each folder includes only itself and the folders listed for it.
set -euo pipefail
cd "${HAUL_TEST_SOURCE:?run this with make check}"

below_engines='plugin/base plugin/engine plugin/gpu plugin/topo'
declare -A allowed=(
    [plugin/include]=''
    [plugin/base]=''
    [plugin/engine]='plugin/base'
    [plugin/gpu]='plugin/base plugin/engine'
    [plugin/topo]='plugin/base plugin/engine'
    [notify]='plugin/base'
    [local_backend]=$below_engines
    [ucx_backend]=$below_engines
    [verbs_backend]=$below_engines
    [plugin/core]="$below_engines notify"
    [plugin/abi]="$below_engines plugin/core"
    [hosts]=''
    [tools]=''
    [examples]=''
)

status=0
checked=0
for folder in plugin/*/ *_backend/; do
    if [[ ! -v allowed[${folder%/}] ]]; then
        echo "$folder is no known layer: add it to $0"
        status=1
    fi
done
for folder in "${!allowed[@]}"; do
    while IFS=: read -r file line text; do
        header=${text#*[\"<]}
        header=${header%[\">]*}
        # Others are the system's, the public header, config.h, or a neighbour's.
        [[ $header == */* && (-d ${header%/*} || $header == *..*) ]] || continue
        checked=$((checked + 1))
        for below in "$folder" ${allowed[$folder]}; do
            [[ $header != "$below"/* || $header == *..* ]] || continue 2
        done
        echo "$file:$line: $folder may not include $header"
        status=1
    done < <(grep -rnE '^ *# *include' "$folder" --include='*.'{c,h,cpp,cu})
done
echo "$checked includes"
((checked > 0)) && exit "$status"
