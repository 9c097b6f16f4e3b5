// Once the interpreter is finalising, Python before 3.14 ends a daemon thread that asks for the GIL with pthread_exit.
// That unwinds its stack, which neither nanobind nor PyTorch survives. So such a thread is parked until the process
// ends, as later versions do.
#include "gil.h"

#include <atomic>
#include <chrono>
#include <thread>
#include <unistd.h>

namespace {

std::atomic<int> callers; // The living threads that have made a call.
std::atomic<bool> exiting;

struct Caller {
    Caller() noexcept { callers++; }
    ~Caller() { callers--; }
    bool runs_exit = false;
};

thread_local Caller caller;

[[noreturn]] void park() {
    for (;;) pause();
}

// A thread may be in PyTorch, making a result or freeing the last one. It gets a moment to reach its next call.
void park_other_callers() {
    caller.runs_exit = true;
    exiting = true;
    if (callers == 1) return;
    const nb::gil_scoped_release released;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
}

} // namespace

void take_back_gil(PyThreadState *thread) {
    if (!caller.runs_exit && exiting) park();
    try {
        PyEval_RestoreThread(thread);
    } catch (...) { // The exit began while this thread was waiting.
        park();
    }
}

// Another exit handler may yet join a daemon thread. So this waits until `atexit` has run them all, and lets go of
// their arguments. A forked child may let go of them without exiting.
void watch_for_exit() {
    static bool handlers_ran;
    const nb::capsule argument(&handlers_ran, [](void *) noexcept {
        if (handlers_ran) park_other_callers();
    });
    nb::module_::import_("atexit").attr("register")(nb::cpp_function([](nb::handle) { handlers_ran = true; }),
                                                    argument);
}
