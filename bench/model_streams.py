"""Streams trained models on speech: in each precision, many at once, and for a million frames.

python bench/model_streams.py build/release/isobit
"""

import argparse
import itertools
import json
import resource
import statistics
import subprocess
from collections.abc import Iterator
from typing import Any

import numpy as np

import isobit
from models import JOBS, MODELS, Feeds
from speech import FRAMES, Floats, recordings
from timing import Work, median_ratio, median_times, record, seconds, time_calls
from workloads import listed, time_from_c

STREAMED = {"Silero VAD": "silero", "DTLN, first half": "dtln_1", "DTLN, second half": "dtln_2", "GTCRN": "gtcrn"}
PRECISIONS = ("f32", "f16", "bf16", "int8")
ROUNDS = 31


def report(suite: str, row: dict[str, Any]) -> None:
    print(suite, row, flush=True)
    record(suite, row)


def open_stream(name: str, precision: str = "f32", count: int | None = None) -> isobit.Stream:
    return isobit.Model(MODELS[name].fetch(), precision).stream(states=MODELS[name].states, count=count)


def feeds_of(name: str, samples: Floats) -> Iterator[Feeds]:
    feeds = {port: x for port, x in MODELS[name].feeds().items() if port not in MODELS[name].states}
    signal = next(iter(feeds))
    for frame in masked_by_dtln(samples) if name == "dtln_2" else FRAMES[name](samples):
        yield feeds | {signal: np.ascontiguousarray(frame).reshape(feeds[signal].shape)}


def masked_by_dtln(samples: Floats) -> Floats:
    """What DTLN's second half takes: the frames that its first half has cleaned."""
    masks = outputs_of(open_stream("dtln_1"), list(feeds_of("dtln_1", samples)))
    return np.fft.irfft(np.fft.rfft(FRAMES["dtln_2"](samples)) * masks.squeeze()).astype(np.float32)


def next_frame(stream: isobit.Stream, frames: list[Feeds]) -> Work:
    endless = itertools.cycle(frames)
    return lambda: stream.run(None, next(endless))


def outputs_of(stream: isobit.Stream, frames: list[Feeds]) -> Floats:
    stream.reset()
    return np.stack([stream.run(None, feeds)[0] for feeds in frames])


def precisions(title: str, name: str) -> None:
    clips = [list(feeds_of(name, samples)) for samples in recordings()]
    streams = [open_stream(name, precision) for precision in PRECISIONS]
    times = median_times([next_frame(stream, clips[0]) for stream in streams], ROUNDS)
    results = [[outputs_of(stream, clip) for clip in clips] for stream in streams]
    exact = np.concatenate(results[0])
    for precision, microseconds, result in zip(PRECISIONS, times, results, strict=True):
        errors = [
            np.linalg.norm(y - wanted) / np.linalg.norm(wanted) for y, wanted in zip(result, results[0], strict=True)
        ]
        rounded = np.concatenate(result)
        row = {"name": title, "precision": precision, "microseconds": microseconds, "frames": len(exact)}
        row |= {
            "worst_recording": float(max(errors)),
            "worst_value": float(abs(rounded - exact).max() / abs(exact).max()),
        }
        if name == "silero":
            row["flipped"] = int(np.sum((rounded > 0.5) != (exact > 0.5)))
        report("precision", row)


def multiply_adds(command: str, name: str) -> int:
    """Those of a call's matrix products, as the planner counts them."""
    model = MODELS[name]
    shapes = [f"--shape={port}={'x'.join(map(str, x.shape))}" for port, x in model.feeds().items() if x.ndim]
    profile = json.loads(subprocess.check_output([command, "bench", "--json", *shapes, model.fetch()]))
    return sum(row["operations"] for row in profile["primitives"] if row["name"] in ("matmul", "network"))


def peak_rate(command: str) -> float:
    """Multiply-adds a microsecond, which `isobit bench` measures beside any linear layer."""
    layer = listed([command, "bench"], "linear f32 M128 K768")[0]
    row = time_from_c([command, "bench"], layer)
    return float(np.prod(layer.shape) * layer.units * row["over_limit"] / row["microseconds"])


def many_streams(command: str, title: str, name: str) -> None:
    frames = list(feeds_of(name, np.concatenate(recordings())))
    signal, work = next(iter(frames[0])), multiply_adds(command, name)
    for count in (1, 8, 64, 512):
        together = frames[0] | {signal: np.stack([feeds[signal] for feeds in frames[:count]])}
        call = next_frame(open_stream(name, count=count), [together])
        turns = [(median_times([call], ROUNDS)[0] / count, peak_rate(command)) for _ in range(3)]
        row = {"name": title, "count": count, "microseconds": statistics.median(time for time, _ in turns)}
        report("streams", row | {"of_peak": statistics.median(work / time / peak for time, peak in turns)})


def long_run(title: str, name: str, frames: int) -> None:
    """Speech, and then silence for the second half, in which a state could decay to slow subnormals."""
    samples = np.concatenate(recordings())
    speech, silence = (list(feeds_of(name, x)) for x in (samples, 0 * samples))
    stream = open_stream(name)
    on_speech, on_silence = next_frame(stream, speech), next_frame(stream, silence)
    on_speech()
    before = resident_kilobytes()
    seconds(on_speech, frames // 2), seconds(on_silence, frames // 2)
    growth = resident_kilobytes() - before
    silent, speaking = time_calls([on_silence, next_frame(open_stream(name), speech)], ROUNDS)
    report(
        "long run", {"name": title, "frames": frames, "growth_kb": growth, "silence": median_ratio(silent, speaking)}
    )


def resident_kilobytes() -> int:
    with open("/proc/self/statm") as pages:
        return int(pages.read().split()[1]) * resource.getpagesize() // 1024


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("command", help="the `isobit` program")
    parser.add_argument("--frames", type=int, default=10**6, help="of the long run (default: a million)")
    arguments = parser.parse_args()
    isobit.set_num_threads(1)
    for title, name in STREAMED.items():
        if not any(name in job.files for job in JOBS.values()):
            continue
        precisions(title, name)
        many_streams(arguments.command, title, name)
        long_run(title, name, arguments.frames)


if __name__ == "__main__":
    main()
