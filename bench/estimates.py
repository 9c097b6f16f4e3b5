"""What can be said of Arm and RISC-V without a board: instruction counts, and a model of the GEMM's inner loops.

It takes the builds that .ci/targets has left. The SpacemiT X60's vector unit needs llvm-mca 22 or later.

    python bench/estimates.py build/targets llvm-mca
"""

import argparse
import json
import re
import shlex
import subprocess
from pathlib import Path

from pages.drawing import table

RVV = "rv64,v=true,vext_spec=v1.0,elen=64,vlen="
EMULATED = {  # The build, QEMU's architecture and processor, and the libraries.
    "vfpv4": ("armhf", "arm", "cortex-a7", "arm-linux-gnueabihf"),
    "neon": ("aarch64", "aarch64", "cortex-a53", "aarch64-linux-gnu"),
    "neondot": ("aarch64", "aarch64", "neoverse-n1", "aarch64-linux-gnu"),
    "RISC-V portable": ("riscv64", "riscv64", "rv64", "riscv64-linux-gnu"),
    **{f"VLEN {bits}": ("riscv64", "riscv64", f"{RVV}{bits}", "riscv64-linux-gnu") for bits in (128, 256, 512)},
}
ARM = ["-mtriple=aarch64", "-mcpu=cortex-a76"]
RISCV = ["-mtriple=riscv64", "-mcpu=spacemit-x60"]
MODELLED = {  # The build, the object, llvm-mca's options, and the multiplying instruction.
    "Cortex-A76, f32": ("aarch64", "isobit_neon.dir/cpu/kernels/gemm_float", ARM, "fmla"),
    "Cortex-A76, int8": ("aarch64", "isobit_neondot.dir/cpu/kernels/gemm_int8", ARM, "sdot"),
    "SpacemiT X60, f32": ("riscv64", "isobit_rvv256.dir/cpu/kernels/gemm_float", RISCV, "vfmacc"),
    "SpacemiT X60, int8": ("riscv64", "isobit_rvv256.dir/cpu/kernels/gemm_int8", RISCV, "vmacc"),
}


def instruction_counts(builds: Path, build: str, architecture: str, processor: str, libraries: str) -> dict[str, int]:
    subprocess.run(["cmake", "--build", builds / build, "--target", "marked_calls"], check=True, capture_output=True)
    command = [
        f"qemu-{architecture}",
        "-L",
        f"/usr/{libraries}",
        "-cpu",
        processor,
        "-singlestep",
        "-d",
        "exec,nochain",
    ]
    command += ["-D", "/dev/stderr", str(builds / build / "marked_calls")]
    count_between_marks = "/ mark$/ {if (!marked && marks++ % 2) print n; n = 0; marked = 1; next} {n++; marked = 0}"
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as emulator:
        counts = subprocess.check_output(["awk", count_between_marks], stdin=emulator.stderr, text=True)
        return dict(zip(emulator.communicate()[0].splitlines(), map(int, counts.split()), strict=True))


def assembly_of(build: Path, name: str) -> str:
    entry = next(each for each in json.loads((build / "compile_commands.json").read_text()) if name in each["command"])
    words = shlex.split(entry["command"])
    words[words.index("-o") + 1], words[words.index("-c")] = "-", "-S"
    return subprocess.check_output(words, cwd=entry["directory"], text=True)


def model_loop(mca: str, assembly: str, options: list[str], multiply: str) -> list[float]:
    """Of the innermost loops with the most multiplies, the full tile's is the shortest with the fewest vector loads."""
    loops = re.findall(r"^(\.L\w+):.*\n((?:(?!\.L\w+:).*\n)*?\s+b[\w.]*\s.*\1\n)", assembly, re.MULTILINE)
    bodies = [[line for line in body.splitlines() if re.match(r"\s+[a-z]", line)] for _, body in loops]
    load = re.compile(r"\svl\w+\.v")  # RISC-V's tiles of several shapes have as many multiplies.
    body = min(
        bodies, key=lambda lines: (-"".join(lines).count(multiply), len(load.findall("".join(lines))), len(lines))
    )
    multiplies = [line for line in body if multiply in line]

    def cycles(lines: list[str]) -> float:
        vector_type = ["vsetivli zero, 16, e32, m2, ta, ma"] if options is RISCV else []
        source = "\n".join([*vector_type, "# LLVM-MCA-BEGIN" if vector_type else "", *lines])
        report = subprocess.check_output([mca, *options, "-iterations=100"], input=source, text=True)
        return int(re.findall(r"Total Cycles:\s+(\d+)", report)[0]) / 100

    spills = sum(bool(re.search(r"\bsp\b", line)) for line in body)
    return [len(body), len(multiplies), spills, cycles(body), cycles(multiplies)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("builds", type=Path)
    parser.add_argument("mca", help="the llvm-mca program")
    arguments = parser.parse_args()
    print(
        table(
            ["Inner loop", "Instructions", "Multiplies", "Spills", "Cycles", "Multiplies alone"],
            (
                [name, *model_loop(arguments.mca, assembly_of(arguments.builds / build, source), options, multiply)]
                for name, (build, source, options, multiply) in MODELLED.items()
            ),
        )
    )
    counts = {name: instruction_counts(arguments.builds, *how) for name, how in EMULATED.items()}
    print(
        table(
            ["Call", *counts],
            ([call, *(round(own[call] / 1000) for own in counts.values())] for call in counts["neon"]),
        )
    )


if __name__ == "__main__":
    main()
