// Large weights stay in their files, so that a model does not hold them twice: as they were saved, and packed.
//
// Loading keeps a *snapshot* of what it has read. The first runner drops that if the file still has the same bytes, and
// planning then reads each weight from the open file when it is about to pack it. A checksum guards that read.
#pragma once

#include "core/os.h"
#include "onnx/parser.h"

typedef struct snapshot {
    const char *path;
    os_file descriptor; // The snapshots of one file share it.
    range bytes;
    bool has_weights;
    constant_store *store;         // It counts the copy's readers.
    stored_constant *_Atomic copy; // NULL once it has been dropped.
    struct snapshot *next;
} snapshot;

// Reads some bytes of a file, whose path the model keeps. Calls in a row with one pointer open the file once.
snapshot *isobit_take_snapshot(parser *p, const char *path, range bytes);

// Whether a tensor of so many bytes should stay in a file of that size.
bool isobit_stays_in_file(const parser *p, int64_t bytes, int64_t file_size);

// A constant whose bytes lie in the snapshot.
const constant_source *isobit_leave_in_file(parser *p, snapshot *whole, message bytes);

// Drops the snapshots that their files can replace. Several threads may do so at once.
void isobit_drop_snapshots(const isobit_model *model);

// Releases those that have no weights, or else all of them.
void isobit_release_snapshots(isobit_model *model, bool only_unused);
