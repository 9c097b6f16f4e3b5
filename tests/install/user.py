"""An LSTM, a norm and a model, from wherever the package is installed."""

from pathlib import Path

import numpy as np

import isobit

ones = np.ones((4, 1), np.float32)
y, _ = isobit.LSTM.from_torch({"weight_ih_l0": ones, "weight_hh_l0": ones})(np.ones((1, 1, 1), np.float32))
np.testing.assert_allclose(y, 0.369606, atol=1e-6)
np.testing.assert_allclose(isobit.layer_norm(np.float32([0, 1])), [-1, 1], atol=1e-4)

isobit.set_num_threads(2)
model = isobit.Model(Path(__file__).parents[2] / "examples/keypad/keypad.onnx")
(scores,) = model.stream(states={"state": "next_state"}).run(None, {"audio": np.zeros((1, 1, 160), np.float32)})
assert scores.argmax() == 0, "silence is no key"
