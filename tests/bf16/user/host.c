#include "compare.h"

int main(void) {
    static isobit_bf16 results[USER_THREADS * USER_RESULTS];
    for (unsigned thread = 0; thread < USER_THREADS; thread++) APPLY_ALL(isobit_bf16_inline_, thread, results)
    return !has_librarys_bits(results);
}
