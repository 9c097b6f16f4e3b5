// What Clang's code for setjmp and longjmp calls, under the names that WebAssembly's tool conventions give.
#include <setjmp.h>

enum { LONGJMP_TAG = 1 };

// NOLINTBEGIN(bugprone-reserved-identifier)
void __wasm_setjmp(jmp_buf site, int label, void *frame) { *site = (struct jump_site){frame, label, {site, 0}}; }

// Each function with a setjmp catches every jump, and throws it on if this gives 0.
int __wasm_setjmp_test(jmp_buf site, void *frame) { return site->frame == frame ? site->label : 0; }

_Noreturn void __wasm_longjmp(jmp_buf site, int value) {
    site->request = (jump_request){site, value ? value : 1};
    __builtin_wasm_throw(LONGJMP_TAG, &site->request);
}
// NOLINTEND(bugprone-reserved-identifier)

// The tag of those exceptions, which C has no way to define.
__asm__(".globl __c_longjmp\n"
        ".tagtype __c_longjmp i32\n"
        "__c_longjmp:\n");
