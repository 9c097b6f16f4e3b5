"""A test skips, with the reason, when what it needs is missing. ISOBIT_STRICT_TESTS=1 makes that a failure."""

import os
import sys

import pytest

pytest.register_assert_rewrite("support")

OPTIONAL_PACKAGES = {"gmpy2", "onnx", "pycparser", "soundfile", "timm", "torch", "tqdm", "transformers"}
OPTIONAL_PACKAGES |= {"expecttest", "onnxruntime", "onnxscript"}
EXCUSED_MARKERS = {"depends_on_pytorch", "download", "gpu", "recorded"}
STRICT = os.environ.get("ISOBIT_STRICT_TESTS") == "1"


class Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            if (package := getattr(error.__cause__, "name", None)) in OPTIONAL_PACKAGES and not STRICT:
                pytest.skip(f"{self.name} needs the {package} package", allow_module_level=True)
            raise


@pytest.fixture(autouse=True)
def at_any_size(request, monkeypatch):
    """`convert` leaves small norms to PyTorch, and the tests would then compare PyTorch with itself."""
    policy = sys.modules.get("isobit.torch._policy")
    if policy and not request.node.get_closest_marker("real_sizes"):
        monkeypatch.setattr(policy, "FEWEST_ELEMENTS", {})


def pytest_pycollect_makemodule(module_path, parent):
    return Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if STRICT and report.skipped and not any(marker.name in EXCUSED_MARKERS for marker in item.iter_markers()):
        report.outcome, report.longrepr = "failed", f"ISOBIT_STRICT_TESTS forbids this. {report.longrepr[-1]}"
    return report
