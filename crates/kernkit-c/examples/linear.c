// A linear layer with a bias and a ReLU, on the simulator. For a GPU, open its ordinal, and give
// kernkit_launch device pointers, a workspace and your stream.
#include <stdio.h>
#include <stdlib.h>

#include "kernkit.h"

static void check(KernkitStatus status) {
    if (status != KERNKIT_STATUS_OK) {
        fprintf(stderr, "kernkit: %s\n", kernkit_last_error());
        exit(1);
    }
}

int main(void) {
    KernkitArray operands[] = {
        {.name = "x", .element = KERNKIT_F32, .rank = 2, .shape = (int64_t[]){1, 3}},
        {.name = "w", .element = KERNKIT_F32, .rank = 2, .shape = (int64_t[]){2, 3}},
        {.name = "bias", .element = KERNKIT_F32, .rank = 1, .shape = (int64_t[]){2}},
    };
    KernkitProblem problem = {
        .expression = "relu(x@w.T + bias[n])", .operands = operands, .operand_count = 3};
    KernkitDevice *device;
    KernkitPlan *plan;
    check(kernkit_open(KERNKIT_SIMULATOR, 0, &device));
    check(kernkit_plan_create(device, &problem, &plan));

    float x[] = {1, 2, 3}, w[] = {1, 10, 100, -1, -1, -1}, bias[] = {0.5f, 2}, y[2];
    check(kernkit_launch(plan, (const void *[]){x, w, bias}, 3, (void *[]){y}, 1, NULL, 0, NULL));
    printf("%g %g\n", y[0], y[1]);

    kernkit_plan_destroy(plan);
    kernkit_close(device);
    return 0;
}
