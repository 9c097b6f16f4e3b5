#include "command.h"
#include "suites.h"

static const char help[] = "usage: cuda_tests [OPTION]... [FILTER]...\n\n"
                           "Runs the CUDA back end's own tests.\n";

int main(int count, char **arguments) {
    const request given = parse_request(count, arguments, "rLh", help);
    return run_suites(&given, &cuda_driver,
                      (const test_case *[]){gpu_norm_cases, gpu_linear_cases, cuda_dense_tile_cases,
                                            cuda_channel_row_cases, gpu_call_cases, gpu_plan_cases, cuda_call_cases,
                                            cuda_context_cases, cuda_recurrent_cases, cuda_huge_cases, NULL});
}
