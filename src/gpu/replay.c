#include "gpu/replay.h"

static isobit_status locate_buffer(const gpu_plan *plan, void *const *buffers, bound_buffer *b) {
    if (b->placeholder < 0) return plan->driver->locate(plan->context, "a tensor", b->data, 0, &b->at);
    TRY(plan->driver->locate(plan->context, "one of the buffers", buffers[b->placeholder], 0, &b->at));
    REQUIRE(b->at.offset % CHUNK_BYTES == 0, "buffers[%d] is %p; expected it aligned to %d bytes on a GPU",
            b->placeholder, buffers[b->placeholder], CHUNK_BYTES);
    return ISOBIT_OK;
}

isobit_status isobit_gpu_replay(gpu_plan *plan, range parts, void *const *buffers, void *scratch) {
    buffer_table *known = &plan->buffers;
    for (int i = 0; i < known->count; i++) TRY(locate_buffer(plan, buffers, &known->buffers[i]));
    if (plan->scratch.used)
        TRY(plan->driver->locate(plan->context, "scratch", scratch, plan->scratch.used, &known->scratch));
    known->repeat_offset = 0;

    replay r; // Not initialised as a whole, since most of it is room for a job.
    r.plan = plan;
    r.parts = parts;
    r.position = r.turn = r.steps = 0;
    return plan->driver->enqueue(plan->context, &r);
}

static void fetch(replay *r) {
    const char *at = r->plan->launches + r->position;
    memcpy(&r->launch, at, sizeof r->launch);
    memcpy(&r->job, at + sizeof r->launch, (size_t)r->launch.type->bytes);
    r->position += (int64_t)sizeof r->launch + r->launch.type->bytes;
}

static void end_turn(replay *r, repeat turns) {
    r->turn = (r->turn + 1) % turns.turns;
    if (r->turn) r->position = turns.start;
    r->steps = r->turn * turns.steps;
    r->plan->buffers.repeat_offset = r->turn * turns.bytes;
}

static void fill_in_job(replay *r) {
    const job_type *type = r->launch.type;
    for (int i = 0; i < type->pointer_count; i++) {
        void *address;
        memcpy(&address, r->job.bytes + type->pointers[i], sizeof address);
        const device_location found = isobit_gpu_locate(&r->plan->buffers, address);
        memcpy(r->job.bytes + type->pointers[i], &found.offset, sizeof found.offset);
        r->buffers[i] = found.buffer;
    }
    if (r->launch.kind == STEPS_LAUNCH) r->job.step += r->steps;
}

bool isobit_gpu_next_launch(replay *r) {
    while (r->position < r->plan->used) {
        fetch(r);
        if (r->launch.part < r->parts.first || r->launch.part >= r->parts.first + r->parts.count) continue;
        if (r->launch.kind == REPEAT) {
            end_turn(r, r->job.repeat);
            continue;
        }
        r->plan->part = r->launch.part;
        fill_in_job(r);
        return true;
    }
    return false;
}
