// Lets Python exit while a daemon thread is making calls.
#ifndef ISOBIT_BINDING_GIL_H
#define ISOBIT_BINDING_GIL_H

#include "binding.h"

// PyEval_RestoreThread, but it never returns to a daemon thread once Python is exiting.
void take_back_gil(PyThreadState *thread);

void watch_for_exit();

#endif
