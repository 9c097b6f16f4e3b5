// The options of the cells' formulas, and the order of their gates.
#pragma once

#include "core/compiler.h"

#include <isobit/activation.h>
#include <isobit/constants.h>

// A cell's formula has the cell's number, and an AUGRU has its GRU's. The reset-first GRU has a second one, which runs
// before its own.
enum { CELLS = ISOBIT_GRU_RESET_FIRST + 1, GRU_RESET_FORMULA = CELLS };

// What everything else needs to know of a cell. They are macros so as to be constants in C, CUDA and OpenCL alike.
#define GATES_OF(cell) ((cell) == ISOBIT_RNN ? 1 : (cell) == ISOBIT_LSTM ? 4 : 3)
#define PREACTS_OF(cell) (GATES_OF(cell) + ((cell) == ISOBIT_GRU))
#define HAS_CELL_STATE(cell) ((cell) == ISOBIT_LSTM)

typedef struct cell_rules {
    isobit_activation activation[ISOBIT_ROLES];
    float clip, cell_clip;
    bool clips; // Either of them is finite.
    bool peepholes;
    bool attends;     // An AUGRU.
    bool usual_gates; // The default activations, and no attention.
    bool usual;       // Also no clips or peepholes.
} cell_rules;

// A *preact* is a gate's pre-activation: W·x + R·h + bias. The linear-before-reset GRU has a fourth, since it keeps its
// candidate's R·h apart. With the candidate first and that one last, the preacts that W adds to are adjacent, and so
// are those that R adds to.
enum { LSTM_INPUT, LSTM_FORGET, LSTM_CANDIDATE, LSTM_OUTPUT, MAX_PREACTS };
enum { GRU_CANDIDATE, GRU_RESET, GRU_UPDATE, GRU_RECURRENT };
enum { PEEP_INPUT, PEEP_FORGET, PEEP_OUTPUT, PEEPHOLES };
