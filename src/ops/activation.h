// Which activations each operation takes.
#pragma once

#include "core/status.h"

#include <isobit/activation.h>

typedef enum activation_use { IN_NORMS = 1, IN_GATES = 2, IN_EPILOGUES = IN_NORMS | IN_GATES } activation_use;

isobit_status isobit_check_activation(const char *name, isobit_activation activation, activation_use use);
