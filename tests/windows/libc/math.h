float fmaf(float a, float b, float c), sqrtf(float x), floorf(float x), rintf(float x), fabsf(float x);
