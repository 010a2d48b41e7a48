/* kernkit: matrix products with fused epilogues on NVIDIA GPUs. Link with -lkernkit_c.
 *
 * Every function may be called from any thread. A pointer that is not null must be valid for the
 * call, and a text is UTF-8 that ends in a zero. Generated from crates/kernkit-c: do not edit. */

#ifndef KERNKIT_H
#define KERNKIT_H

#include <stddef.h>
#include <stdint.h>

// IEEE binary32.
#define KERNKIT_F32 1

// IEEE binary16.
#define KERNKIT_F16 2

// The top half of a binary32.
#define KERNKIT_BF16 3

// OCP 8-bit float with 4 exponent bits.
#define KERNKIT_E4M3 4

// OCP 8-bit float with 5 exponent bits.
#define KERNKIT_E5M2 5

// Signed 8-bit integer.
#define KERNKIT_I8 6

// Unsigned 8-bit integer, for the tensors of `mxfp4`.
#define KERNKIT_U8 7

// Signed 32-bit integer, for packed 4-bit numbers, indices and exact sums.
#define KERNKIT_I32 8

// In place of a GPU's ordinal: the simulator, which runs an H100's kernels on host memory.
#define KERNKIT_SIMULATOR -1

// A flag of `kernkit_open`: a row's bits depend on neither m nor the batch count.
#define KERNKIT_BATCH_INVARIANT 1

// A flag of a problem: `KERNKIT_F32` factors are rounded to tf32, which is faster.
#define KERNKIT_TF32 1

// What became of a call. `kernkit_last_error` has the cause of a failure.
typedef enum KernkitStatus {
  // It worked.
  KERNKIT_STATUS_OK = 0,
  // An argument is wrong, or the problem is not one that this device can solve.
  KERNKIT_STATUS_INVALID = 1,
  // There is no such GPU, or it or its driver is too old.
  KERNKIT_STATUS_NO_GPU = 2,
  // The GPU or the host lacks the memory.
  KERNKIT_STATUS_OUT_OF_MEMORY = 3,
  // The plan needs a new kernel, after `kernkit_stop_loading`.
  KERNKIT_STATUS_NOT_LOADED = 4,
  // A call of the driver failed.
  KERNKIT_STATUS_DRIVER = 5,
  // A fault in this library.
  KERNKIT_STATUS_INTERNAL = 6,
} KernkitStatus;

// A GPU with its loaded kernels, or the simulator.
typedef struct KernkitDevice KernkitDevice;

// A problem whose kernels are loaded. It serves any addresses, streams and threads.
typedef struct KernkitPlan KernkitPlan;

// How an array lies in memory. Its last two axes are a matrix, and those before them its batch.
typedef struct KernkitArray {
  // Its name in the expression.
  const char *name;
  // `KERNKIT_F32` or another type.
  uint32_t element;
  // How many axes it has.
  size_t rank;
  // The size of each axis.
  const int64_t *shape;
  // Elements from one index of each axis to the next; null for row-major without gaps.
  const int64_t *strides;
  // Its address modulo 16, which is 0 for the start of an allocation.
  uint32_t misalignment;
} KernkitArray;

// What to compute. Fields that are 0 or null have their defaults.
typedef struct KernkitProblem {
  // Such as `gelu(x@w.T + bias[n])`.
  const char *expression;
  // One for each name in the expression, in any order.
  const struct KernkitArray *operands;
  // How many operands there are.
  size_t operand_count;
  // One for each result, in the expression's order; their names are not read. By default the
  // results are row-major.
  const struct KernkitArray *results;
  // How many of those are given.
  size_t result_count;
  // The results' type. By default a matrix has the factors', or `KERNKIT_BF16` for 8 bits.
  uint32_t result_element;
  // 0 or `KERNKIT_TF32`.
  uint32_t flags;
} KernkitProblem;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, such as `0.1.0`.
const char *kernkit_version(void);

// Opens a GPU's primary context, which is the one that the CUDA runtime uses, or
// `KERNKIT_SIMULATOR`. `flags` are 0 or `KERNKIT_BATCH_INVARIANT`. A failure makes `*device` null.
//
// # Safety
// `device` is null, or may be written.
enum KernkitStatus kernkit_open(int ordinal, uint32_t flags, struct KernkitDevice **device);

// From now on a new plan takes the best kernel that is loaded, or fails with
// `KERNKIT_STATUS_NOT_LOADED`. Loading waits for all running kernels, so call this before any that
// waits for this host. It does nothing to the simulator.
//
// # Safety
// `device` is null, or open.
enum KernkitStatus kernkit_stop_loading(const struct KernkitDevice *device);

// Closes a device, or does nothing with null. Its plans still work. With the last of them its
// kernels are unloaded, which waits for the GPU; no graph that captured them may run after that.
//
// # Safety
// `device` is null, or open and not used again.
void kernkit_close(struct KernkitDevice *device);

// Why this thread's latest failed call failed; empty if none has. The text lives until another
// call fails on this thread, or the thread ends.
const char *kernkit_last_error(void);

// Checks a problem, and chooses and loads its kernels. The plan keeps no pointer into `problem`.
// A failure makes `*plan` null.
//
// # Safety
// Each pointer, those within `problem` too, is null or valid.
enum KernkitStatus kernkit_plan_create(const struct KernkitDevice *device,
                                       const struct KernkitProblem *problem,
                                       struct KernkitPlan **plan);

// As `kernkit_plan_create`, for a plan that prepacks a quantised weight. The expression is what would
// stand on the right of `@`, such as `gptq(q, z, s)`. The results are `codes`, `scales`, an empty `header` and perhaps
// `rows`, and `*format` becomes the name of their form, such as `prepacked_int4`. That text lives as
// long as the plan; `format` may be null.
//
// `group_index` is null, or a row-major copy of `g_idx` on the host, with which the results are smaller.
//
// # Safety
// Each pointer, those within `problem` too, is null or valid.
enum KernkitStatus kernkit_prepack_create(const struct KernkitDevice *device,
                                          const struct KernkitProblem *problem,
                                          const int32_t *group_index,
                                          struct KernkitPlan **plan,
                                          const char **format);

// Destroys a plan, or does nothing with null. While its device is open, this waits for nothing,
// and its launches and graphs are unharmed.
//
// # Safety
// `plan` is null, or alive and not used again.
void kernkit_plan_destroy(struct KernkitPlan *plan);

// How many results the expression has.
//
// # Safety
// Each pointer is null or valid.
enum KernkitStatus kernkit_plan_result_count(const struct KernkitPlan *plan, size_t *count);

// Describes a result, and gives the bytes from its first element to the end of its last. Either of
// `array` and `bytes` may be null. The pointers in `*array` live as long as the plan.
//
// # Safety
// Each pointer is null or valid.
enum KernkitStatus kernkit_plan_result(const struct KernkitPlan *plan,
                                       size_t index,
                                       struct KernkitArray *array,
                                       size_t *bytes);

// The device memory that a launch needs beside its arrays. It is often 0.
//
// # Safety
// Each pointer is null or valid.
enum KernkitStatus kernkit_plan_workspace_bytes(const struct KernkitPlan *plan, size_t *bytes);

// Enqueues the plan on a `CUstream` or `cudaStream_t`, which may be null or being captured.
// `operands` are in the problem's order, and `results` in the expression's. The workspace is at a
// multiple of 16 bytes, and may hold anything.
//
// The simulator takes host memory, ignores the stream, and is done when it returns.
//
// # Safety
// Each array and the workspace stay valid until the work has finished, and no other work uses
// the workspace meanwhile. The stream belongs to the device.
enum KernkitStatus kernkit_launch(const struct KernkitPlan *plan,
                                  const void *const *operands,
                                  size_t operand_count,
                                  void *const *results,
                                  size_t result_count,
                                  void *workspace,
                                  size_t workspace_bytes,
                                  void *stream);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* KERNKIT_H */
