"""Streams that carry a model's states from call to call."""

import copy
import pickle

import numpy as np
import pytest

import isobit
from onnx_models import bits, parse

# Running sums of the chosen rows, and a delay line of two steps.
SUMS = parse("""
main (float[steps, batch] x, int64[1] row, float[1, batch] total, float[2, batch] past)
    => (sums, delayed, chosen, next_total, next_past)
    <int64 time = {0}, int64[1] zero = {0}, int64[1] last = {-1}, int64[1] two_back = {-2}, int64[1] end = {1000}> {
    own = CumSum (x, time)
    sums = Add (own, total)
    next_total = Slice (sums, last, end)
    line = Concat <axis = 0> (past, x)
    delayed = Slice (line, zero, two_back)
    next_past = Slice (line, two_back, end)
    chosen = Gather (sums, row)
}""")
STATES = {"total": "next_total", "past": "next_past"}
X = np.random.default_rng(0).integers(-9, 10, (80, 3)).astype(np.float32)
WHOLE = [X.cumsum(0), np.pad(X, [(2, 0), (0, 0)])[:-2]]


@pytest.fixture
def stream():
    return isobit.Model(SUMS).stream(states=STATES)


def feed(stream, x, row=0, **states):
    return stream.run(["sums", "delayed"], {"x": x, "row": [row], **states})


def part(rows, batch=3):
    return bits([y[rows, :batch] for y in WHOLE])


@pytest.mark.parametrize("sizes", [[1] * 80, [80], [*range(1, 12), 1, 2, 11]])
def test_chunks_of_any_sizes_give_the_whole(stream, sizes):
    results = [feed(stream, chunk) for chunk in np.split(X, np.cumsum(sizes)[:-1])]
    assert bits(map(np.concatenate, zip(*results, strict=True))) == bits(WHOLE)


def test_the_states_are_returned_only_by_name(stream):
    assert [y.shape for y in stream.run(None, {"x": X[:5], "row": [0]})] == [(5, 3), (5, 3), (1, 3)]
    assert bits(stream.run(["next_past"], {"x": X[5:9], "row": [0]})) == bits([X[7:9]])


def test_a_reset_starts_again(stream):
    for size in (4, 7, 4, 4):
        assert bits(feed(stream, X[:size])) == part(slice(size))
        stream.reset()


def test_a_reset_forgets_the_shape_of_a_state_that_was_fed():
    model = isobit.Model(parse("main (float[1] x, float[k] s) => (y, t) { t = Add (x, s) y = ReduceSum (t) }"))
    stream = model.stream(states={"s": "t"})
    assert stream.run(None, {"x": [1], "s": np.zeros(5, np.float32)})[0] == 5
    stream.reset()
    assert stream.run(None, {"x": [1]})[0] == 1


@pytest.mark.parametrize("size", [4, 5])
def test_feeding_a_state_sets_only_that_one(stream, size):
    feed(stream, X[:4])
    sums, delayed = feed(stream, X[4 : 4 + size], total=np.zeros((1, 3), np.float32))
    assert bits([sums, delayed]) == bits([X[4 : 4 + size].cumsum(0), X[2 : 2 + size]])


def test_a_stream_may_start_from_a_saved_state(stream):
    feed(stream, X[:4])
    stream.reset()
    assert bits(feed(stream, X[10:14], total=WHOLE[0][9:10], past=X[8:10])) == part(slice(10, 14))
    assert bits(feed(stream, X[14:18])) == part(slice(14, 18))


def test_the_batch_may_change_only_after_a_reset(stream):
    feed(stream, X[:4])
    with pytest.raises(ValueError, match="shape"):
        feed(stream, X[4:8, :2])
    assert bits(feed(stream, X[4:8])) == part(slice(4, 8))
    stream.reset()
    assert bits(feed(stream, X[:4, :2])) == part(slice(4), batch=2)


ERRORS = {
    "an index": lambda stream: feed(stream, X[:4], row=9),
    "an index, with a new plan": lambda stream: feed(stream, X[:6], row=9),
    "an index, with a new state": lambda stream: feed(stream, X[:4], row=9, total=X[:1]),
    "an index, with a new plan and state": lambda stream: feed(stream, X[:6], row=9, total=X[:1]),
    "a name": lambda stream: feed(stream, X[:4], other=X),
    "a state's shape": lambda stream: feed(stream, X[:4], total=X[:2]),
}


@pytest.mark.parametrize("done", [0, 4])
@pytest.mark.parametrize("error", ERRORS)
def test_an_error_leaves_the_state(stream, error, done):
    if done:
        feed(stream, X[:done])
    with pytest.raises(ValueError, match=r"index|no input|shape"):
        ERRORS[error](stream)
    assert bits(feed(stream, X[done : done + 4])) == part(slice(done, done + 4))


def test_an_error_at_the_start_does_not_settle_the_batch(stream):
    with pytest.raises(ValueError, match="index"):
        feed(stream, X[:4], row=9)
    assert bits(feed(stream, X[:4, :2])) == part(slice(4), batch=2)


def test_streams_are_independent_and_outlive_their_model():
    model = isobit.Model(SUMS)
    first, second = model.stream(states=STATES), model.stream(states=STATES)
    feed(first, X[:4])
    feed(model, X[:4], total=X[:1], past=X[:2])
    del model
    assert bits(feed(second, X[:4])) == part(slice(4))
    assert bits(feed(first, X[4:8])) == part(slice(4, 8))


def test_the_state_survives_a_change_of_threads(stream):
    threads = isobit.info()["threads"]
    try:
        for call, count in enumerate([1, 2, 1, 2]):
            isobit.set_num_threads(count)
            assert bits(feed(stream, X[4 * call : 4 * call + 4])) == part(slice(4 * call, 4 * call + 4))
    finally:
        isobit.set_num_threads(threads)


@pytest.mark.parametrize("size", [3, 300])
def test_states_may_trade_places_or_shift(size):
    text = f"""main (float[{size}] a, float[{size}] b, float[{size}] c) => (next_a, next_b, next_c)
        <int64[1] last = {{-1}}, int64[1] start = {{-1000}}, int64[1] zero = {{0}}> {{
        next_a = Identity (b)
        next_b = Identity (a)
        next_c = Slice (c, last, start, zero, last)
    }}"""
    stream = isobit.Model(parse(text)).stream(states={name: f"next_{name}" for name in "abc"})
    names, (a, b, c) = ["next_a", "next_b", "next_c"], np.arange(3 * size, dtype=np.float32).reshape(3, size)
    assert bits(stream.run(names, {"a": a, "b": b, "c": c})) == bits([b, a, c[::-1]])
    assert bits(stream.run(names, {})) == bits([a, b, c])


@pytest.mark.parametrize(
    ("states", "cause"),
    [
        ({"sum": "next_total"}, "no input 'sum'"),
        ({"total": "sum"}, "no output 'sum'"),
        ({"total": "sums", "past": "next_past"}, 'the state "total" is'),
    ],
)
def test_wrong_states_are_refused(states, cause):
    with pytest.raises(ValueError, match=cause):
        feed(isobit.Model(SUMS).stream(states=states), X[:4])


@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_a_stream_cannot_be_copied(stream, duplicate):
    with pytest.raises(TypeError, match="a stream cannot be"):
        duplicate(stream)
