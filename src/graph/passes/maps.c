// Fuses chains of element-wise nodes into one program, which takes a tile through all of them while it is in cache.
#include "graph/passes/rewriting.h"

static map_problem *map_of(const node *n) {
    return n && is_a(n, &isobit_map_primitive) ? (map_problem *)n->tensors : NULL;
}

// Whether the buffer can go away without any element's being computed twice.
static bool is_read_once_by_maps(const buffer *b, const uses *all) {
    int64_t bytes = 0;
    for (const use *u = all->at; u < all->at + all->count; u++) {
        if (!map_of(u->n)) return false;
        if (!is_write(u)) bytes += count_of(*u->tensor) * isobit_type_size(u->tensor->type);
    }
    return !b->is_pinned && !b->is_overwritten && bytes + b->absorbed_bytes <= b->bytes;
}

// These give the register, or −1 if the program is full.

static int add_input(map_problem *p, value x) {
    for (int i = 0; i < p->program.inputs; i++)
        if (p->x[i].data == x.data && isobit_same_view(&p->x[i], &x)) return i;
    if (p->program.inputs == MAP_INPUTS) return -1;
    p->x[p->program.inputs] = x;
    return p->program.inputs++;
}

// `registers` has the new number of each of the program's inputs, and gets those of its results.
static int add_program(map_problem *p, const map_program *program, int registers[MAP_REGISTERS]) {
    if (p->program.count + program->count > MAP_INSTRUCTIONS) return -1;
    for (int i = 0; i < program->inputs; i++)
        if (registers[i] < 0) return -1;
    for (int i = 0; i < program->count; i++) {
        const map_instruction old = program->instructions[i];
        registers[MAP_INPUTS + i] = MAP_INPUTS + p->program.count;
        p->program.instructions[p->program.count++] =
            (map_instruction){old.op, (uint8_t)registers[old.a], (uint8_t)registers[old.b], (uint8_t)registers[old.c]};
    }
    return MAP_INPUTS + p->program.count - 1;
}

// Makes the consumer compute its input `index` itself. With no producer, this only merges inputs that are the same.
static bool absorb(graph *g, node *consumer, int index, const node *producer) {
    map_problem *own = map_of(consumer), fused = {.y = own->y};
    const map_problem *earlier = map_of(producer);
    int inner[MAP_REGISTERS], outer[MAP_REGISTERS];
    for (int i = 0; earlier && i < earlier->program.inputs; i++) {
        value x = own->x[index];
        if (!isobit_rebase(&x, earlier->y, earlier->x[i]) || !isobit_is_unmodified(x, producer, consumer)) return false;
        inner[i] = add_input(&fused, x);
    }
    for (int i = 0; i < own->program.inputs; i++)
        outer[i] = earlier && i == index ? add_program(&fused, &earlier->program, inner) : add_input(&fused, own->x[i]);
    if (add_program(&fused, &own->program, outer) < 0) return false;
    *own = fused;
    consumer->operations = count_of(fused.y) * fused.program.count;
    EACH_INPUT (input, consumer) isobit_add_use(g, consumer, input);
    return true;
}

static bool absorb_any(graph *g, node *consumer) {
    const map_problem *own = map_of(consumer);
    for (int index = 0; index < own->program.inputs; index++) {
        const value x = own->x[index];
        buffer *b = buffer_of(x);
        if (!b->is_variable) continue;
        const uses all = isobit_uses_of(b);
        node *producer = isobit_sole_writer(&all);
        if (!map_of(producer) || producer->loop != consumer->loop || !is_read_once_by_maps(b, &all) ||
            !absorb(g, consumer, index, producer))
            continue;
        b->absorbed_bytes += count_of(x) * isobit_type_size(x.type);
        if (all.count == 2) remove_node(producer);
        return true;
    }
    return false;
}

void isobit_fuse_maps(graph *g) {
    isobit_find_uses(g);
    EACH_BUFFER (b, g) b->absorbed_bytes = 0;
    EACH_NODE (n, g)
        if (map_of(n)) absorb(g, n, 0, NULL);
    for (int index = g->node_count - 1; index >= 0; index--)
        while (map_of(&g->nodes[index]) && absorb_any(g, &g->nodes[index])) continue;
}
