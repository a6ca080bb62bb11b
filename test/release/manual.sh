#!/usr/bin/env bash
# The man pages have every call with its exact prototype, and every constant and field.
set -euo pipefail
cd "${HAUL_TEST_SOURCE:?run this with make check}"
if ! command -v mandoc >/dev/null; then
    echo "SKIP: mandoc is not installed"
    exit 77
fi
status=0

lacks() {
    echo "docs/man lacks $*"
    status=1
}

header=$(cc -E -P -fpreprocessed -dD plugin/include/haulway.h)
manual=$(mandoc -T ascii docs/man/*.[37] | sed 's/.\x08//g')
packed=$(tr -d ' \n' <<<"$manual")
names=$(sed -n 's/^\.Nm \([a-z_]*\).*/\1/p' docs/man/*.3)

# The pages write the member `int (*notify)(...)` as `int api->notify(...)`.
calls=0
while read -r member; do
    [[ $member =~ ^(.*)\(\*([a-z_]+)\)(.*)$ ]] || continue
    name=${BASH_REMATCH[2]} prototype="${BASH_REMATCH[1]}api->${BASH_REMATCH[2]}${BASH_REMATCH[3]};"
    [[ $packed == *"${prototype// /}"* ]] || lacks "the prototype $prototype"
    grep -qx "haul_$name" <<<"$names" || lacks "a page named haul_$name"
    calls=$((calls + 1))
done < <(sed -n '/^struct haul_api {/,/^};/p' <<<"$header" | tr '\n;' ' \n')

for word in $(grep -oE '\b(HAUL|haul)_[A-Za-z0-9_]+' <<<"$header" | sort -u) \
    $(sed -nE 's/^ +[a-z].*[ *]([a-z_]+)(\[.*\])?;.*/\1/p' <<<"$header" | sort -u); do
    grep -qw "$word" <<<"$manual" || lacks "$word"
done
echo "$calls calls"
((calls > 0)) && exit "$status"
