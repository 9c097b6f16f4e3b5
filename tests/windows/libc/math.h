#define INFINITY __builtin_inff()
#define NAN __builtin_nanf("")

float fmaf(float a, float b, float c), sqrtf(float x), floorf(float x), rintf(float x), fabsf(float x);
