#!/bin/bash
# Builds, tests and benchmarks the GPU back ends on a machine with an NVIDIA GPU. It needs CMake, nvcc, and a Python with
# PyTorch, pytest, ml_dtypes, nanobind and scikit-build-core. The benchmarks also need matplotlib, diffusers, timm,
# torchvision and transformers. It downloads nothing, and writes only under build/.
#
#     bench/gpu_host.sh [STEP]...      # of: build test opencl python memcheck racecheck bench. All by default.
set -euo pipefail
cd "$(dirname "$0")/.."
build=build/gpu_host
export PYTHONPATH=$PWD/$build/site PYTHONUNBUFFERED=1

# Shows a command, its time and its output, less the conformance cases that went well.
show() {
    local text status=0 began=$SECONDS
    text=$(env "$@" 2>&1) || status=$?
    printf -- '--- %s (%d s)\n%s\n' "$*" $((SECONDS - began)) "$(grep -v ' 0 failed  hash ' <<<"$text")"
    return $status
}

# The tests mostly wait for their reference, or for a compiler. So each step starts all of its own, and then waits.
started=()
start() {
    "$@" &
    started+=($!)
}

finish() {
    local process status=0
    for process in "${started[@]}"; do wait "$process" || status=$?; done
    started=()
    return $status
}

run_build() {
    start show python3 -m pip install --quiet --no-build-isolation --no-deps --upgrade --target $build/site .
    cmake -S . -B $build -DISOBIT_CUDA=ON --log-level=WARNING
    cmake --build $build --parallel >/dev/null
}

has_the_cpus_bits() {
    $build/isobit check --device "$1" --forward --bits | grep ' hash ' | diff tests/forward_hashes.txt -
    echo "$1 has the CPU's bits."
}

run_test() {
    for target in "" sm_80; do
        start show ISOBIT_CUDA_TARGET=$target $build/isobit check --device cuda:0 norm lrn bf16
        start show ISOBIT_CUDA_TARGET=$target $build/cuda_tests --rounds 2 norm "call lrn" "call bf16" "call thread" plan error:
    done
    for target in "" sm_80 general; do
        start show ISOBIT_CUDA_TARGET=$target $build/isobit check --device cuda:0 --large recurrent
        start show ISOBIT_CUDA_TARGET=$target $build/cuda_tests --large recurrent
        ISOBIT_CUDA_TARGET=$target start has_the_cpus_bits cuda:0
    done
    start show $build/isobit check --device cuda:0 --large "norm trap:" "norm beyond" "norm longest" linear
    start show $build/cuda_tests --large huge "every pair" linear
    start show $build/cuda_context_errors
    start show $build/bf16_inline_cuda
    start show $build/cuda_quotients
}

# NVIDIA's driver does not always come with the file that names it to OpenCL's loader.
mkdir -p $build/vendors
echo libnvidia-opencl.so.1 >$build/vendors/nvidia.icd
export OCL_ICD_VENDORS=$build/vendors

run_opencl() {
    show $build/isobit info
    for family in norm lrn bf16 linear recurrent; do start show $build/isobit check --device opencl:0 $family; done
    start show $build/isobit check --device opencl:0 --large "recurrent many spans" "recurrent wide" "length limit"
    start show $build/opencl_tests
    start show $build/opencl_tests --large linear
    finish
    has_the_cpus_bits opencl:0
}

# sanitize TOOL COMMAND...: the command must pass, with no finding in Isobit's kernels. racecheck also reports hazards
# inside cuBLAS's, and fails if it is told to skip those.
sanitize() {
    local text status=0
    text=$(show compute-sanitizer --print-limit 0 --tool "$@") || status=$?
    grep -Ev '^=+( .*nvjet.*| COMPUTE-SANITIZER| *)$' <<<"$text"
    if grep -E '^=+ +[^ ]' <<<"$text" | grep -Ev 'nvjet|COMPUTE-SANITIZER|SUMMARY' >/dev/null; then status=1; fi
    return $status
}

# The error tests are left out: the sanitizer reports each failed call to CUDA, and they make those on purpose.
sanitize_with() {
    local cases filters
    for cases in "every width,many rows,every size" "odd widths,small groups" "few rows" "blocks share" "dense tiles" \
        "odd lengths" "as rows" "call lrn,call bf16,call norm" "in several" "small layers" stepwise \
        projections int8 "in one" "across,call fixed"; do
        IFS=, read -ra filters <<<"$cases"
        start sanitize "$1" $build/cuda_tests "${filters[@]}"
    done
    ISOBIT_CUDA_TARGET=general start sanitize "$1" $build/cuda_tests "recurrent in one"
    # The conformance cases make thousands of short calls, and each would wait its turn behind the others' long ones.
    finish
    sanitize "$1" $build/isobit check --device cuda:0 norm lrn linear bf16
}

run_memcheck() { sanitize_with memcheck; }
run_racecheck() { sanitize_with racecheck; }
run_python() { python3 -m pytest --quiet --tb=short -m gpu; }

run_bench() {
    export ISOBIT_RESULTS=$build/results.jsonl
    rm -f $ISOBIT_RESULTS
    python3 bench/gpu.py
    python3 bench/gpu_recurrent.py
    python3 bench/gpu_sweep.py 7
    python3 bench/gpu_norm_sweep.py 7
    $build/opencl_versus_cuda --json | tee -a $ISOBIT_RESULTS
    python3 bench/report.py $ISOBIT_RESULTS
    bench/run_steps python3 $build cuda
}

(($#)) || set -- build test opencl python memcheck racecheck bench
for step; do
    [[ $(type -t "run_$step") == function ]] || { echo "$step is no step; see the top of $0" >&2 && exit 2; }
    echo "=== $step"
    "run_$step"
    finish
done
