// WASI's C library has no setjmp. With -wasm-enable-sjlj, Clang turns these two calls into WebAssembly's exceptions.
#pragma once

// A longjmp throws the address of this.
typedef struct jump_request {
    struct jump_site *site;
    int value;
} jump_request;

typedef struct jump_site {
    void *frame; // Identifies one call of the function that has the setjmp.
    int label;   // Which of that function's setjmps it is, from 1.
    jump_request request;
} jmp_buf[1];

__attribute__((returns_twice)) int setjmp(jmp_buf site);
_Noreturn void longjmp(jmp_buf site, int value);
