"""These tests need what `make site` builds, Node, and the browsers with their drivers. `.ci/web` runs them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from browsers import BROWSERS, SITE, open_browser, serve

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def address():
    with serve({"tests": HERE, "examples": HERE.parents[1] / "examples"}) as served:
        yield served


@pytest.fixture(scope="session")
def speakers(tmp_path_factory):
    """Firefox starts no AudioContext without an output device. This one discards the sound."""
    folder = tmp_path_factory.mktemp("pulse")
    modules = ["-L", "module-null-sink", "-L", f"module-native-protocol-unix socket={folder}/socket auth-anonymous=1"]
    command = ["pulseaudio", "-n", "--exit-idle-time=-1", "--use-pid-file=no", *modules]
    home = {"HOME": str(folder), "XDG_RUNTIME_DIR": str(folder)}
    with subprocess.Popen(command, env=os.environ | home) as server, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PULSE_SERVER", f"unix:{folder}/socket")
        yield
        server.terminate()


@pytest.fixture(scope="session", params=BROWSERS)
def browser(request, speakers):
    with open_browser(request.param) as opened:
        yield opened


@pytest.fixture(scope="session")
def project(tmp_path_factory):
    """A user's project outside the checkout, with the packed package installed. Its `dist` is the package's."""
    folder = tmp_path_factory.mktemp("project")
    (folder / "package.json").write_text('{"type": "module"}')
    pack = ["npm", "pack", "--silent", "--ignore-scripts", "--pack-destination", folder]
    archive = subprocess.check_output(pack, cwd=HERE.parents[1] / "web", text=True).split()[-1]
    subprocess.run(["npm", "install", "--silent", "--offline", "--no-audit", f"./{archive}"], cwd=folder, check=True)
    shutil.copytree(HERE, folder / "tests")
    shutil.copy(SITE / "keypad.onnx", folder)
    (folder / "dist").symlink_to("node_modules/isobit/dist")
    return folder
