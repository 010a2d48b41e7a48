// Uses the library as a C program does: on the simulator or, given any argument, on GPU 0.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernkit.h"

#define CHECK(condition) \
    ((condition) ? (void)0 \
                 : (fprintf(stderr, "line %d: %s\nlast error: %s\n", __LINE__, #condition, \
                            kernkit_last_error()), \
                    exit(1)))
#define OK(call) CHECK((call) == KERNKIT_STATUS_OK)
#define REFUSED(call, words) \
    CHECK((call) == KERNKIT_STATUS_INVALID && strstr(kernkit_last_error(), words))
#define SIZES(...) ((int64_t[]){__VA_ARGS__})

// The driver is found at run time, so that this builds without CUDA. Without it, memory is the host's.
static void *driver, *stream;

typedef void (*Function)(void);
static Function find(const char *name) {
    Function function;
    void *symbol = dlsym(driver, name);
    CHECK(symbol);
    memcpy(&function, &symbol, sizeof function);
    return function;
}
#define CUDA(name, types, ...) CHECK(((int(*) types)find(#name))(__VA_ARGS__) == 0)

static void start_cuda(void) {
    void *context;
    CHECK((driver = dlopen("libcuda.so.1", RTLD_NOW)));
    CUDA(cuDevicePrimaryCtxRetain, (void **, int), &context, 0);
    CUDA(cuCtxSetCurrent, (void *), context);
    CUDA(cuStreamCreate, (void **, unsigned), &stream, 0);
}

static void copy(void *to, const void *from, size_t bytes) {
    if (!driver) {
        memcpy(to, from, bytes);
        return;
    }
    CUDA(cuMemcpyAsync, (void *, const void *, size_t, void *), to, from, bytes, stream);
    CUDA(cuStreamSynchronize, (void *), stream);
}

static float *upload(const float *values, size_t count) {
    void *memory = NULL;
    if (driver) CUDA(cuMemAlloc_v2, (void **, size_t), &memory, 4 * count);
    else memory = malloc(4 * count);
    copy(memory, values, 4 * count);
    return memory;
}

// Small whole numbers, whose sums are exact in any order.
static float *numbers(size_t count) {
    float *values = malloc(4 * count);
    for (size_t at = 0; at < count; at++) values[at] = (float)(rand() % 7 - 3);
    return values;
}

// On a GPU, through a graph if `is_captured`.
static void launch(const KernkitPlan *plan, const void *const *operands, size_t operand_count,
                   void *const *results, size_t result_count, int is_captured) {
    size_t bytes;
    OK(kernkit_plan_workspace_bytes(plan, &bytes));
    void *graph, *instance, *workspace = bytes ? upload(numbers(bytes / 4 + 1), bytes / 4 + 1) : NULL;
    if (bytes) {
        REFUSED(kernkit_launch(plan, operands, operand_count, results, result_count, workspace,
                               bytes - 1, stream), "the plan needs");
        REFUSED(kernkit_launch(plan, operands, operand_count, results, result_count, NULL, bytes,
                               stream), "needs a workspace");
    }
    is_captured = is_captured && driver;
    if (is_captured) CUDA(cuStreamBeginCapture_v2, (void *, int), stream, 0);
    OK(kernkit_launch(plan, operands, operand_count, results, result_count, workspace, bytes, stream));
    if (is_captured) {
        CUDA(cuStreamEndCapture, (void *, void **), stream, &graph);
        CUDA(cuGraphInstantiateWithFlags, (void **, void *, unsigned long long), &instance, graph, 0);
        CUDA(cuGraphLaunch, (void *, void *), instance, stream);
    }
}

// A batch of x, with gaps between its rows and one element into its memory, times one w.
static void a_strided_batch(KernkitDevice *device) {
    enum { B = 2, M = 5, N = 19, K = 37, PITCH = 41, X = 1 + B * M * PITCH };
    KernkitArray operands[] = {
        {"bias", KERNKIT_F32, 1, SIZES(N), NULL, 0},
        {"x", KERNKIT_F32, 3, SIZES(B, M, K), SIZES(M * PITCH, PITCH, 1), 4},
        {"w", KERNKIT_F32, 2, SIZES(N, K), NULL, 0},
    };
    KernkitProblem problem = {"y = relu(x@w.T + bias[n])", operands, 3, NULL, 0, 0, KERNKIT_TF32};
    KernkitPlan *plan;
    KernkitArray y;
    size_t count, bytes;
    OK(kernkit_plan_create(device, &problem, &plan));
    OK(kernkit_plan_result_count(plan, &count));
    OK(kernkit_plan_result(plan, 0, &y, &bytes));
    CHECK(count == 1 && bytes == 4 * B * M * N && !strcmp(y.name, "y") && y.element == KERNKIT_F32);
    CHECK(y.rank == 3 && !memcmp(y.shape, SIZES(B, M, N), 24) && !memcmp(y.strides, SIZES(M * N, N, 1), 24));

    for (int is_captured = 0; is_captured < 2; is_captured++) {
        float *bias = numbers(N), *x = numbers(X), *w = numbers(N * K), *found = numbers(B * M * N);
        const void *inputs[] = {upload(bias, N), upload(x, X) + 1, upload(w, N * K)};
        void *result = upload(found, B * M * N);
        launch(plan, inputs, 3, &result, 1, is_captured);
        copy(found, result, bytes);
        for (int at = 0; at < B * M * N; at++) {
            float sum = bias[at % N];
            for (int k = 0; k < K; k++) sum += x[1 + at / N * PITCH + k] * w[at % N * K + k];
            CHECK(found[at] == (sum > 0 ? sum : 0));
        }
        inputs[1] = (const float *)inputs[1] - 1;
        if (driver) REFUSED(kernkit_launch(plan, inputs, 3, &result, 1, NULL, 0, stream), "`x` is 0 bytes past");
    }
    kernkit_plan_destroy(plan);
}

// Bytes with a scale for each block of a row, times 4-bit weights as GPTQ packs them.
static void quantised_operands(KernkitDevice *device) {
    enum { M = 3, N = 8, K = 64, BLOCK = 32 };
    KernkitArray operands[] = {
        {"x", KERNKIT_I8, 2, SIZES(M, K), NULL, 0},      {"t", KERNKIT_F32, 2, SIZES(M, K / BLOCK), NULL, 0},
        {"q", KERNKIT_I32, 2, SIZES(K / 8, N), NULL, 0}, {"z", KERNKIT_I32, 2, SIZES(1, N / 8), NULL, 0},
        {"s", KERNKIT_F32, 2, SIZES(1, N), NULL, 0},
    };
    KernkitProblem problem = {"scaled(x, t) @ gptq(q, z, s)", operands, 5, NULL, 0, KERNKIT_F32, 0};
    KernkitPlan *plan;
    OK(kernkit_plan_create(device, &problem, &plan));
    int8_t *x = malloc(M * K);
    uint32_t q[K / 8 * N], z = 0x76543210;
    float *t = numbers(M * K / BLOCK), *s = numbers(N), found[M * N] = {0};
    for (int at = 0; at < M * K; at++) x[at] = (int8_t)(rand() % 255 - 127);
    for (int at = 0; at < K / 8 * N; at++) q[at] = (uint32_t)rand() * 3;
    const void *inputs[] = {upload((float *)x, M * K / 4), upload(t, M * K / BLOCK),
                            upload((float *)q, K / 8 * N), upload((float *)&z, 1), upload(s, N)};
    void *result = upload(found, M * N);
    launch(plan, inputs, 5, &result, 1, 0);
    copy(found, result, sizeof found);
    for (int at = 0; at < M * N; at++) {
        float sum = 0;
        for (int k = 0, row = at / N, column = at % N; k < K; k++) {
            int level = (int)(q[k / 8 * N + column] >> k % 8 * 4 & 15) - (column + 1);
            sum += (float)(x[row * K + k] * level) * t[(row * K + k) / BLOCK] * s[column];
        }
        CHECK(found[at] == sum);
    }
    kernkit_plan_destroy(plan);
}

// Each expert multiplies a token's first number by its own. A gate of 32 leaves SwiGLU exact.
static void an_expert_layer(KernkitDevice *device) {
    KernkitArray operands[] = {
        {"x", KERNKIT_F32, 2, SIZES(2, 2), NULL, 0},       {"gate_up", KERNKIT_F32, 3, SIZES(2, 2, 2), NULL, 0},
        {"down", KERNKIT_F32, 3, SIZES(2, 2, 1), NULL, 0}, {"ids", KERNKIT_I32, 3, SIZES(2, 2, 2), NULL, 0},
        {"p", KERNKIT_F32, 2, SIZES(2, 2), NULL, 0},
    };
    KernkitProblem problem = {"moe(x, gate_up, down, ids, p)", operands, 5, NULL, 0, 0, 0};
    KernkitPlan *plan;
    OK(kernkit_plan_create(device, &problem, &plan));
    float x[] = {3, 1, 5, 1}, gate_up[] = {0, 32, 1, 0, 0, 32, 2, 0}, down[] = {1, 0, 0, 1};
    float p[] = {1, 0.5f, 9, 2}, found[4] = {0};
    int64_t ids[] = {0, 1, 2, 0};
    const void *inputs[] = {upload(x, 4), upload(gate_up, 8), upload(down, 4), upload((float *)ids, 8), upload(p, 4)};
    void *result = upload(found, 4);
    launch(plan, inputs, 5, &result, 1, 1);
    copy(found, result, sizeof found);
    CHECK(found[0] == 96 && found[1] == 96 && found[2] == 320 && found[3] == 0);
    kernkit_plan_destroy(plan);
    operands[4].shape = SIZES(2, 3);
    REFUSED(kernkit_plan_create(device, &problem, &plan), "`p` has the shape [2, 3]");
}

// BLAS's C = alpha A B + beta C: column-major, in place, and with a plan that outlives its device.
static void an_update_in_place(int ordinal) {
    enum { M = 6, N = 4, K = 9, LDC = 7 };
    KernkitArray operands[] = {
        {"c", KERNKIT_F32, 2, SIZES(M, N), SIZES(1, LDC), 0},
        {"a", KERNKIT_F32, 2, SIZES(M, K), SIZES(1, M), 0},
        {"b", KERNKIT_F32, 2, SIZES(K, N), SIZES(1, K), 0},
        {"alpha", KERNKIT_F32, 0, NULL, NULL, 0},
    };
    KernkitProblem problem = {"alpha * a@b + 2 * c[m,n]", operands, 4, operands, 1, 0, 0};
    KernkitDevice *device;
    KernkitPlan *plan;
    OK(kernkit_open(ordinal, KERNKIT_BATCH_INVARIANT, &device));
    OK(kernkit_plan_create(device, &problem, &plan));
    kernkit_close(device);

    float *c = numbers(LDC * N), *a = numbers(M * K), *b = numbers(K * N), alpha = 3, found[LDC * N];
    void *result = upload(c, LDC * N);
    const void *inputs[] = {result, upload(a, M * K), upload(b, K * N), upload(&alpha, 1)};
    launch(plan, inputs, 4, &result, 1, 0);
    copy(found, result, sizeof found);
    for (int at = 0; at < LDC * N; at++) {
        int row = at % LDC, column = at / LDC;
        float sum = 0;
        for (int k = 0; k < K && row < M; k++) sum += a[row + k * M] * b[k + column * K];
        CHECK(found[at] == (row < M ? alpha * sum + 2 * c[at] : c[at]));
    }
    kernkit_plan_destroy(plan);
}

static void two_results(KernkitDevice *device) {
    enum { M = 3, N = 8, K = 4 };
    KernkitArray sums, operands[] = {{"a", KERNKIT_F32, 2, SIZES(M, K), NULL, 0},
                                     {"b", KERNKIT_F32, 2, SIZES(K, N), NULL, 0}};
    KernkitProblem problem = {"h = a@b, sums = sum_n(h)", operands, 2, NULL, 0, 0, 0};
    KernkitPlan *plan;
    OK(kernkit_plan_create(device, &problem, &plan));
    OK(kernkit_plan_result(plan, 1, &sums, NULL));
    CHECK(!strcmp(sums.name, "sums") && sums.rank == 1 && sums.shape[0] == M);

    float *a = numbers(M * K), *b = numbers(K * N), *found = numbers(M);
    void *results[] = {upload(numbers(M * N), M * N), upload(found, M)};
    launch(plan, (const void *[]){upload(a, M * K), upload(b, K * N)}, 2, results, 2, 1);
    copy(found, results[1], 4 * M);
    for (int row = 0; row < M; row++) {
        for (int at = 0; at < K * N; at++) found[row] -= a[row * K + at / N] * b[at];
        CHECK(found[row] == 0);
    }
    kernkit_plan_destroy(plan);
}

static void bad_problems(KernkitDevice *device) {
    const KernkitArray a = {"a", KERNKIT_BF16, 2, SIZES(2, 8), NULL, 0};
    const KernkitArray b = {"b", KERNKIT_BF16, 2, SIZES(8, 4), NULL, 0};
    KernkitArray operands[2];
    KernkitProblem problem;
    KernkitPlan *plan;
#define BAD(change, words) \
    (operands[0] = a, operands[1] = b, problem = (KernkitProblem){"a@b", operands, 2, NULL, 0, 0, 0}, \
     plan = (KernkitPlan *)&problem, change, \
     REFUSED(kernkit_plan_create(device, &problem, &plan), words), CHECK(!plan))
    BAD(problem.expression = NULL, "`expression` is null");
    BAD(problem.expression = "a@\xff", "not UTF-8");
    BAD(problem.expression = "frob(a@b)", "frob");
    BAD(problem.expression = "a@b + bias[n]", "`bias`, which was not given");
    BAD(problem.operands = NULL, "`operands` is null");
    BAD(problem.operand_count = (size_t)-1, "may have 1024");
    BAD(problem.result_count = 1, "`results` is null");
    BAD(problem.results = operands, "`result_count` is 0");
    BAD((problem.results = operands, problem.result_count = 1), "[2, 4]");
    BAD(problem.result_element = 99, "`result_element` is 99");
    BAD(problem.flags = 2, "flags");
    BAD(operands[1].name = NULL, "the name of operand 1 is null");
    BAD(operands[1].element = 0, "the type of `b` is 0");
    BAD(operands[1].element = KERNKIT_F16, "`b` is f16");
    BAD(operands[1].shape = NULL, "`b`'s shape is null");
    BAD(operands[1].rank = (size_t)-1, "may have 1024");
    BAD(operands[1].shape = SIZES(7, 4), "has the shape");
    BAD(operands[1].shape = SIZES(8, -4), "must not be negative");
    BAD(operands[1].shape = SIZES(8, INT64_MAX), "`b` spans more");
    BAD(operands[1].strides = SIZES(-4, 1), "must not be negative");
    BAD(operands[1].strides = SIZES(INT64_MAX, 1), "`b` spans more");
    BAD(operands[1].misalignment = 3, "`b`'s misalignment");
    BAD(operands[1].misalignment = 256, "`b`'s misalignment");
    REFUSED(kernkit_plan_create(NULL, &problem, &plan), "`device` is null");
    REFUSED(kernkit_plan_create(device, NULL, &plan), "`problem` is null");
    REFUSED(kernkit_plan_create(device, &problem, NULL), "`plan` is null");
}

static void bad_calls(KernkitDevice *device) {
    KernkitArray operands[] = {{"a", KERNKIT_F32, 2, SIZES(2, 8), NULL, 0},
                               {"b", KERNKIT_F32, 2, SIZES(8, 4), NULL, 0}};
    KernkitProblem problem = {"a@b", operands, 2, NULL, 0, 0, 0};
    KernkitDevice *other = device;
    KernkitPlan *plan;
    size_t size;
    REFUSED(kernkit_open(-2, 0, &other), "ordinal");
    CHECK(!other);
    REFUSED(kernkit_open(KERNKIT_SIMULATOR, 2, &other), "flags");
    REFUSED(kernkit_open(KERNKIT_SIMULATOR, 0, NULL), "`device` is null");
    CHECK(kernkit_open(1 << 20, 0, &other) == KERNKIT_STATUS_NO_GPU);
    REFUSED(kernkit_stop_loading(NULL), "`device` is null");

    OK(kernkit_plan_create(device, &problem, &plan));
    REFUSED(kernkit_plan_result_count(NULL, &size), "`plan` is null");
    REFUSED(kernkit_plan_result_count(plan, NULL), "`count` is null");
    REFUSED(kernkit_plan_result(NULL, 0, NULL, &size), "`plan` is null");
    REFUSED(kernkit_plan_result(plan, 1, NULL, &size), "no result 1");
    REFUSED(kernkit_plan_workspace_bytes(NULL, &size), "`plan` is null");
    REFUSED(kernkit_plan_workspace_bytes(plan, NULL), "`bytes` is null");

    float *memory = upload(numbers(64), 64);
    const void *inputs[] = {memory, memory + 16}, *no_b[] = {memory, NULL};
    void *d = memory + 48, *within_b = memory + 44;
    REFUSED(kernkit_launch(NULL, inputs, 2, &d, 1, NULL, 0, stream), "`plan` is null");
    REFUSED(kernkit_launch(plan, NULL, 2, &d, 1, NULL, 0, stream), "`operands` is null");
    REFUSED(kernkit_launch(plan, inputs, 2, NULL, 1, NULL, 0, stream), "`results` is null");
    REFUSED(kernkit_launch(plan, inputs, 1, &d, 1, NULL, 0, stream), "2 operands");
    REFUSED(kernkit_launch(plan, no_b, 2, &d, 1, NULL, 0, stream), "address of `b` is null");
    REFUSED(kernkit_launch(plan, inputs, 2, &within_b, 1, NULL, 0, stream), "overlaps");
    kernkit_plan_destroy(plan);

    // Empty arrays need no memory.
    operands[0].shape = SIZES(0, 8);
    OK(kernkit_plan_create(device, &problem, &plan));
    OK(kernkit_launch(plan, (const void *[]){NULL, memory}, 2, (void *[]){NULL}, 1, NULL, 0, stream));
    kernkit_plan_destroy(plan);

    OK(kernkit_stop_loading(device));
    operands[0].shape = SIZES(2, 8);
    problem.expression = "tanh(a@b)";
    if (driver) CHECK(kernkit_plan_create(device, &problem, &plan) == KERNKIT_STATUS_NOT_LOADED);
    kernkit_plan_destroy(NULL);
    kernkit_close(NULL);
}

// Each code is 9, and each zero point 1. Even rows have the scale 1, and odd ones 2.
static void a_prepacked_weight(KernkitDevice *device) {
    enum { K = 64, N = 8 };
    KernkitArray stored[] = {{"q", KERNKIT_I32, 2, SIZES(K / 8, N), NULL, 0},
                             {"z", KERNKIT_I32, 2, SIZES(2, 1), NULL, 0},
                             {"s", KERNKIT_F32, 2, SIZES(2, N), NULL, 0},
                             {"g", KERNKIT_I32, 1, SIZES(K), NULL, 0}};
    KernkitArray operands[] = {{0}, {0}, {0}, {0}, {"x", KERNKIT_BF16, 2, SIZES(1, K), NULL, 0}};
    KernkitProblem problem = {"gptq(q, z, s, g)", stored, 4, NULL, 0, 0, 0};
    KernkitPlan *prepack, *product;
    float q[K], z[2] = {0}, s[2 * N], g[K], x[K / 2], found[N];
    int32_t groups[K];
    const char *format;
    void *parts[4];
    size_t bytes;
    memset(q, 0x99, sizeof q);
    for (int at = 0; at < 2 * N; at++) s[at] = (float)(1 + at / N);
    for (int at = 0; at < K; at++) groups[at] = at % 2;
    memcpy(g, groups, sizeof g);
    // As two bf16, this is 0 and then 1.
    for (int at = 0; at < K / 2; at++) x[at] = 1;

    OK(kernkit_prepack_create(device, &problem, groups, &prepack, &format));
    CHECK(!strcmp(format, "prepacked_int4"));
    for (size_t at = 0; at < 4; at++) {
        OK(kernkit_plan_result(prepack, at, &operands[at], &bytes));
        parts[at] = bytes ? upload(numbers(bytes / 4), bytes / 4) : NULL;
    }
    launch(prepack, (const void *[]){upload(q, K), upload(z, 2), upload(s, 2 * N), upload(g, K)}, 4, parts, 4, 0);
    groups[0] = 2;
    REFUSED(kernkit_prepack_create(device, &problem, groups, &product, NULL), "`g` has the group 2");

    problem = (KernkitProblem){"x @ prepacked_int4(codes, scales, header, rows)", operands, 5, NULL, 0, KERNKIT_F32, 0};
    OK(kernkit_plan_create(device, &problem, &product));
    void *result = upload(s, N);
    launch(product, (const void *[]){parts[0], parts[1], parts[2], parts[3], upload(x, K / 2)}, 5, &result, 1, 1);
    copy(found, result, sizeof found);
    for (int at = 0; at < N; at++) CHECK(found[at] == K / 2 * 8 * 2);
    kernkit_plan_destroy(product);
    operands[4].shape = SIZES(1, K - 2);
    REFUSED(kernkit_plan_create(device, &problem, &product), "`x` has the shape [1, 62], but its use needs [1, 64]");
    kernkit_plan_destroy(prepack);
}

int main(int count, char **arguments) {
    int ordinal = count > 1 ? 0 : KERNKIT_SIMULATOR;
    KernkitDevice *device;
    CHECK(!*kernkit_last_error());
    OK(kernkit_open(ordinal, 0, &device));
    if (count > 1) start_cuda();
    a_strided_batch(device);
    an_update_in_place(ordinal);
    two_results(device);
    quantised_operands(device);
    a_prepacked_weight(device);
    an_expert_layer(device);
    bad_problems(device);
    bad_calls(device);
    kernkit_close(device);
    printf("kernkit %s passes on %s\n", kernkit_version(), count > 1 ? arguments[1] : "the simulator");
    return 0;
}
