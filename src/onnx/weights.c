#include "onnx/weights.h"
#include "graph/hash.h"

// A smaller file is not worth a descriptor.
enum { SMALLEST_FILE = 1 << 20, SMALLEST_TENSOR = 16 << 10, MAX_OPEN_FILES = 16 };

bool isobit_stays_in_file(const parser *p, int64_t bytes, int64_t file_size) {
    return bytes >= SMALLEST_TENSOR && file_size >= SMALLEST_FILE && p->open_files < MAX_OPEN_FILES;
}

static isobit_status read_part(const snapshot *whole, range bytes, char *to) {
    return isobit_os_read(whole->descriptor, whole->path, whole->bytes.first + bytes.first, bytes.count, to);
}

static bool shares_descriptor(const snapshot *s) { return s->next && s->next->path == s->path; }

snapshot *isobit_take_snapshot(parser *p, const char *path, range bytes) {
    isobit_model *model = p->model;
    isobit_pool_charge(&p->memory, bytes.count);
    snapshot *made = NEW(&model->memory, snapshot, 1);
    *made = (snapshot){path, .bytes = bytes, .store = model->store, .next = model->snapshots};
    if (shares_descriptor(made)) {
        made->descriptor = made->next->descriptor;
    } else {
        refuse_on_error(p->on_failure, isobit_os_open(path, &made->descriptor));
        p->open_files++;
    }
    model->snapshots = made;
    stored_constant *copy = isobit_create_constant(bytes.count);
    if (!copy) isobit_refuse(p->on_failure, ISOBIT_OUT_OF_MEMORY, "out of memory to read \"%.500s\"", path);
    made->copy = isobit_share_constant(model->store, copy, (uintptr_t)made);
    refuse_on_error(p->on_failure, read_part(made, (range){0, bytes.count}, data_of(copy)));
    return made;
}

// It need not resist an attacker, and so is several times as fast as the keyed hash.
static uint64_t checksum_of(const void *bytes, size_t count) {
    uint64_t lanes[8] = {0};
    size_t done = 0;
    for (; done + sizeof lanes <= count; done += sizeof lanes) {
        for (int lane = 0; lane < COUNT_OF(lanes); lane++) {
            uint64_t word;
            memcpy(&word, (const char *)bytes + done + lane * sizeof word, sizeof word);
            lanes[lane] = rotated((lanes[lane] + word) * 0x9E3779B97F4A7C15U, 29);
        }
    }
    hasher h = start_hash(0);
    hash_bytes(&h, lanes, sizeof lanes);
    hash_bytes(&h, (const char *)bytes + done, count - done);
    return finish_hash(h);
}

typedef struct file_weight {
    constant_source source;
    const snapshot *whole;
    range bytes;
    uint64_t checksum;
} file_weight;

static isobit_status read_weight(const constant_source *source, char *to) {
    const file_weight *weight = (const file_weight *)source;
    const snapshot *whole = weight->whole;
    stored_constant *copy = isobit_find_constant(whole->store, (uintptr_t)whole);
    if (copy) {
        memcpy(to, data_of(copy) + weight->bytes.first, (size_t)weight->bytes.count);
        isobit_release_constant(whole->store, copy);
        return ISOBIT_OK;
    }
    REQUIRE(read_part(whole, weight->bytes, to) == ISOBIT_OK &&
                checksum_of(to, (size_t)weight->bytes.count) == weight->checksum,
            "\"%.500s\" has been overwritten or can no longer be read, and this plan needs weights from it; load the "
            "model again",
            whole->path);
    return ISOBIT_OK;
}

const constant_source *isobit_leave_in_file(parser *p, snapshot *whole, message bytes) {
    file_weight *made = NEW(&p->model->memory, file_weight, 1);
    *made = (file_weight){{read_weight},
                          whole,
                          {(const char *)bytes.at - data_of(whole->copy), bytes_in(bytes)},
                          checksum_of(bytes.at, (size_t)bytes_in(bytes))};
    whole->has_weights = true;
    return &made->source;
}

static bool is_unchanged(const snapshot *whole, const char *copy) {
    char piece[32 << 10];
    for (int64_t index = 0; index < div_up(whole->bytes.count, sizeof piece); index++) {
        const range bytes = block_of(whole->bytes.count, sizeof piece, index);
        if (read_part(whole, bytes, piece) != ISOBIT_OK || memcmp(piece, copy + bytes.first, (size_t)bytes.count) != 0)
            return false;
    }
    return true;
}

void isobit_drop_snapshots(const isobit_model *model) {
    for (snapshot *s = model->snapshots; s; s = s->next) {
        stored_constant *copy = atomic_exchange(&s->copy, NULL);
        if (copy && is_unchanged(s, data_of(copy))) {
            isobit_release_constant(s->store, copy);
        } else if (copy) {
            s->copy = copy;
        }
    }
}

void isobit_release_snapshots(isobit_model *model, bool only_unused) {
    for (snapshot **link = &model->snapshots, *s; (s = *link);) {
        if (only_unused && s->has_weights) {
            link = &s->next;
            continue;
        }
        isobit_release_constant(s->store, s->copy);
        if (!shares_descriptor(s)) isobit_os_close(s->descriptor);
        *link = s->next;
    }
}
