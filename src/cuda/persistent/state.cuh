// Reading and writing one unit's state.
#pragma once

#include "cuda/instructions.cuh"
#include "cuda/persistent/state.h"

#include "formulas/flush.h"

typedef struct state_index {
    bool real; // Padding reads as zero, and is not written.
    int direction, sequence, unit;
} state_index;

INLINE char *state_address(const state_plane *plane, state_index at) {
    const table *t = &plane->first;
    return t->data + at.direction * plane->direction_pitch + at.sequence * t->row_pitch + at.unit * t->pitch;
}

INLINE float read_state(const state_plane *plane, state_index at) {
    return at.real && plane->first.data ? load_element(state_address(plane, at), plane->first.type) : 0.0f;
}

INLINE void write_state(const state_plane *plane, state_index at, float x) {
    if (at.real && plane->first.data) store_element(state_address(plane, at), plane->first.type, x);
}
