// Everything in the CPU library.
#ifndef ISOBIT_H
#define ISOBIT_H

#include <isobit/bf16.h>
#include <isobit/convert.h>
#include <isobit/linear.h>
#include <isobit/lrn.h>
#include <isobit/model.h>
#include <isobit/norm.h>
#include <isobit/plan.h>
#include <isobit/recurrent.h>

#endif
