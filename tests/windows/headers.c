// Every public header that needs no GPU's.
#include <isobit/bf16_inline.h>
#include <isobit/isobit.h>
