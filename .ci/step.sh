# shellcheck shell=bash
# Every step starts with this. HAUL_TEST_CONFIGURE holds more flags for each configure, such as
# --with-nixl=DIR, which checks the NIXL backend's header against NIXL's own.
set -euo pipefail
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
step=$(basename "$0")
work=$root/build-ci
# shellcheck disable=SC2034 # the steps use it
conda_ucx=$work/ucx-1.22
read -ra configure_flags <<<"--enable-werror ${HAUL_TEST_CONFIGURE:-}"
# libtool runs for each file, and under bash it takes as long as an unoptimised compilation.
export CONFIG_SHELL=/bin/dash
# The tests start many processes. With this set, each would compile NumPy, PyTorch or vLLM again.
unset PYTHONDONTWRITEBYTECODE

echo "==== $step"
trap 'echo "==== $step: exit status $?, $SECONDS s"' EXIT
mkdir -p "$work"
cd "$root"

skip() {
    echo "skipped: $*"
    exit 77
}

# The style and the checks are those of LLVM 14, so use that where the release has it.
llvm() {
    command -v "$1-14" || command -v "$1"
}

uv() {
    "$work/venv/bin/uv" --quiet --no-python-downloads "$@"
}

# Makes a virtual environment, installs packages in it, and sets `python`. Fails with 77 if the
# machine lacks that Python.
# usage: environment FOLDER VERSION [UV_PIP_ARGUMENT]...
environment() {
    local path=$PATH

    ! command -v pyenv >/dev/null || path+=$(printf ':%s' "$(pyenv root)"/versions/*/bin)
    python=$work/$1/bin/python
    PATH=$path uv venv --clear --no-project --python "$2" "$work/$1" || return 77
    uv pip install --python "$python" "${@:3}"
}

# Installs packages, without what they ask for, in this step's folder. Sets PYTHONPATH to that, and
# `python` to that of the step `vllm`.
beside_vllm() {
    python=$work/vllm/bin/python
    [[ -x $python ]] || { echo "run the step vllm first" && exit 1; }
    rm -rf "${work:?}/$step"
    uv pip install --python "$python" --target "$work/$step" --no-deps "$@"
    export PYTHONPATH=$work/$step
}

# Configures this step's own build tree, and goes there.
configure() {
    [[ -x configure ]] || autoreconf -i
    mkdir -p "$work/$step"
    cd "$work/$step"
    ../../configure --quiet "${configure_flags[@]}" "$@"
}

# Builds the library and every test program. With HAUL_CI_BUILD_ONLY, the step ends here.
build() {
    make -s -j"$(nproc)" check TESTS= >/dev/null
    [[ ! ${HAUL_CI_BUILD_ONLY:-} ]] || exit 0
}

forget_results() {
    find "$1" -name '*.trs' -delete
}

# From when each test's log was made and last written, where the file system keeps both.
print_slowest() {
    find "$1" -name '*.trs' | sed 's/trs$/log/' | xargs -r stat -c '%W %Y %n' |
        awk '$1 > 0 && $2 - $1 >= 10 { sub(/\.log$/, "", $3); print $2 - $1, "s", $3 }' | sort -rn
}

# Each with the lines before it, which give the reason.
print_failed_cases() {
    grep -a -m 3 -B 8 '^FAIL' "$1" | cut -c -300 | sed 's/^/    /' || true
}

# Hands the result of each test in a build tree to .ci/run.
record_results() {
    local file result

    print_slowest "$1" || true
    while read -r file; do
        case $(sed -n 's/^:global-test-result: *//p' "$1/$file") in
        PASS) result=PASS ;;
        SKIP) result=SKIP ;;
        *) result=FAIL ;;
        esac
        echo "$result $step: ${file%.trs}"
        [[ $result != FAIL ]] || print_failed_cases "$1/${file%.trs}.log"
    done < <(find "$1" -name '*.trs' -printf '%P\n' | sort) >>"${HAUL_TEST_RESULTS:-/dev/null}"
}

# Runs the tests whose names match the first pattern and not the second.
run_tests() {
    local tests status=0

    # shellcheck disable=SC2016 # make expands it
    tests=$(make -s --eval 'list-tests: ; @printf "%s\n" $(TESTS)' list-tests |
        grep -E "$1" | grep -vE "${2:-^$}" | xargs)
    forget_results .
    make -s -j"$(nproc)" check VERBOSE=1 TESTS="$tests" || status=$?
    record_results .
    return "$status"
}
