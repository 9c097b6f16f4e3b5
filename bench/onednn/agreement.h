// The recurrent cases of agreement.c. Both libraries read the very same weight tensors.
#pragma once

#include "check/check.h"
#include "program.h"

void compare_augru(fixture *t, int index);
void compare_stack(fixture *t, int index);
void compare_int8_lstm(fixture *t, int index);
