# Shortcuts. CMake does the building, and README.md says what each of these is for.
PYTHON ?= python3
JOBS ?= $(shell getconf _NPROCESSORS_ONLN)
PORT ?= 8000
BUILD = build/release
PEERS = build/peers

.PHONY: all run test test-c test-python hashes web site demo wheels bench clean

all:
	cmake -S . -B $(BUILD) $(CMAKE_OPTIONS) && cmake --build $(BUILD) --parallel $(JOBS)

# Streams the example's model, or times MODEL=file.onnx with any ARGS of `isobit bench`. It builds only what that needs,
# in a directory of its own so that `make` keeps its options.
run:
	cmake -S . -B build/run -DISOBIT_CUDA=OFF -DISOBIT_OPENCL=OFF $(CMAKE_OPTIONS)
	cmake --build build/run --parallel $(JOBS) --target $(if $(MODEL),isobit_command,keypad)
	$(if $(MODEL),build/run/isobit bench $(ARGS) "$(MODEL)",build/run/keypad examples/keypad/keypad.onnx)

test: test-c test-python

test-c: all
	ctest --test-dir $(BUILD) --output-on-failure --parallel $(JOBS)

test-python: build/venv
	build/venv/bin/python -m pip install --quiet '.[test]' $(PIP_OPTIONS)
	build/venv/bin/python -m pip install --quiet --no-deps silero-vad # For its model.
	build/venv/bin/python -m pytest --numprocesses $(JOBS) --maxprocesses 4

hashes: all
	$(BUILD)/isobit check >$(BUILD)/check.txt && grep ' hash ' $(BUILD)/check.txt >tests/hashes.txt
	$(BUILD)/isobit check --forward >$(BUILD)/check.txt && grep ' hash ' $(BUILD)/check.txt >tests/forward_hashes.txt

# The JavaScript package, in web/dist.
web: web-wasmfma web-wasm
	tsc --project web

web-%:
	cmake -S . -B build/$* --toolchain cmake/toolchains/wasm32-clang.cmake --no-warn-unused-cli \
		-DISOBIT_RELAXED_SIMD=$(if $(filter wasmfma,$*),ON,OFF) $(WEB_OPTIONS)
	cmake --build build/$* --parallel $(JOBS) --target isobit_runtime
	mkdir -p web/dist && cp LICENSE web/dist && cp build/$*/runtime.wasm web/dist/isobit-$*.wasm

# The demo's files, in build/demo. The page also runs the isobit command.
site: web
	tsc --project web/demo
	for target in wasmfma wasm; do cmake --build build/$$target --parallel $(JOBS) --target isobit_command && \
		cp build/$$target/isobit.wasm build/demo/demo/command-$$target.wasm || exit; done
	cp -R web/dist web/demo/index.html web/demo/style.css examples/keypad/keypad.onnx build/demo

demo: site
	$(PYTHON) -m http.server --bind 127.0.0.1 --directory build/demo $(PORT)

wheels:
	python/build_wheels

bench: $(PEERS)
	bench/run $(PEERS) $(BUILD)

clean:
	rm -rf build

# It sees the packages that $(PYTHON) has, so that PyTorch is not downloaded twice.
build/venv:
	$(PYTHON) -m venv --system-site-packages $@

$(PEERS):
	micromamba create --yes --quiet --prefix ./$@ --file bench/peers.yml
