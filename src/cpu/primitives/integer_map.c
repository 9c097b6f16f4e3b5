// Element-wise operations on integers. They mostly work out shapes and indices, so one thread takes one at a time.
#include "cpu/primitives/nest.h"
#include "cpu/primitives/scalars.h"

// Rounded towards zero.
static int64_t integer_power(int64_t base, int64_t exponent) {
    if (exponent < 0) return base == 1 || base == -1 ? (exponent & 1 ? base : 1) : 0;
    uint64_t result = 1;
    for (uint64_t square = (uint64_t)base; exponent; exponent >>= 1, square *= square)
        if (exponent & 1) result *= square;
    return (int64_t)result;
}

static int64_t negated(int64_t a) { return (int64_t)(0 - (uint64_t)a); }

static inline isobit_status evaluate(map_op op, int64_t *a, int64_t b, int64_t c) {
    REQUIRE(b != 0 || (op != OP_DIV && op != OP_FMOD), "an integer is divided by zero");
    switch (op) {
    case OP_IDENTITY: break;
    case OP_SUB: *a = combine_integers(OP_ADD, *a, negated(b)); break;
    case OP_DIV: *a = b == -1 ? negated(*a) : *a / b; break;
    case OP_FMOD: *a = b == -1 ? 0 : *a % b; break;
    case OP_POW: *a = integer_power(*a, b); break;
    case OP_LESS: *a = *a < b; break;
    case OP_LESS_EQUAL: *a = *a <= b; break;
    case OP_EQUAL: *a = *a == b; break;
    case OP_SELECT: *a = *a ? b : c; break;
    case OP_NEG: *a = negated(*a); break;
    case OP_ABS: *a = *a < 0 ? negated(*a) : *a; break;
    case OP_AND: *a &= b; break;
    case OP_OR: *a |= b; break;
    case OP_XOR: *a ^= b; break;
    case OP_SHIFT_LEFT: *a = (uint64_t)b < 64 ? (int64_t)((uint64_t)*a << b) : 0; break;
    case OP_SHIFT_RIGHT: *a >>= (uint64_t)b < 64 ? b : 63; break;
    case OP_WRAP_INDEX: return wrap_index(a, b);
    default: *a = combine_integers(op, *a, b); break;
    }
    return ISOBIT_OK;
}

static isobit_status plan_integer_map(isobit_plan *plan) {
    const integer_map_problem *p = plan->problem;
    isobit_make_nest(plan->state, &p->y, 2 + is_given(&p->x[1]) + is_given(&p->x[2]), p->y.rank, MEMORY_ORDER);
    isobit_cut_nest(plan->state, plan->context, MAX_SIZE, MAX_SIZE, 0);
    return ISOBIT_OK;
}

static isobit_status run_integer_map(const isobit_plan *plan, char *scratch) {
    (void)scratch;
    const integer_map_problem *p = plan->problem;
    const loop_nest *nest = plan->state;
    EACH_TILE (tile, nest, 0) {
        EACH_ELEMENT (tile, row, column) {
            int64_t x[3] = {0};
            for (int i = 1; i < nest->operands; i++)
                x[i - 1] = load_integer(nest->type[i], element_in(nest, &tile, i, row, column));
            TRY(evaluate(p->op, &x[0], x[1], x[2]));
            store_integer(nest->type[0], element_in(nest, &tile, 0, row, column), x[0]);
        }
    }
    return ISOBIT_OK;
}

const routine isobit_cpu_integer_map_step = {NULL, sizeof(loop_nest), plan_integer_map, .run = run_integer_map};
