/* fusec's C API: compile a spec in a running program, and launch it on DLPack tensors.
 *
 *   fusec_compile        text             ->  kernel
 *   fusec_plan_create    kernel + shapes  ->  plan, which knows the results' shapes
 *   fusec_launch         plan + tensors + workspace + stream
 *
 * No function aborts, prints or throws. Any thread may call any function, and threads may share
 * kernels and plans. Options may be shared once they no longer change.
 */
#ifndef FUSEC_FUSEC_H
#define FUSEC_FUSEC_H

#include "dlpack.h"

#include <stddef.h>
#include <stdint.h>

#define FUSEC_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming) */

typedef enum fusec_status {
  FUSEC_OK = 0,
  /* The spec has mistakes. The message shows each with its line. */
  FUSEC_ERROR_SPEC = 1,
  /* A tensor, option or pointer is wrong. */
  FUSEC_ERROR_ARGUMENT = 2,
  /* The driver, a GPU or NVRTC is missing or too old. The message says what to install. */
  FUSEC_ERROR_UNAVAILABLE = 3,
  /* The driver or the emulator failed. */
  FUSEC_ERROR_DEVICE = 4,
  FUSEC_ERROR_OUT_OF_MEMORY = 5,
  /* A bug in fusec. */
  FUSEC_ERROR_INTERNAL = 6,
  /* On the emulator or the interpreter, an index in a tensor is out of range. On a GPU that is a
   * device-side assertion, which a later CUDA call reports. */
  FUSEC_ERROR_INDEX = 7
} fusec_status;

/* Why the calling thread's last failed call failed. It lasts until that thread's next failure. */
FUSEC_API const char *fusec_last_error(void);

/* Such as "0.1.0". */
FUSEC_API const char *fusec_version(void);

/* Names an NVRTC library file to try before the usual places, unless one is in use already. The
 * first that knows the GPU, and whose code the driver can load, is taken. */
FUSEC_API fusec_status fusec_add_nvrtc_path(const char *path);

/* ---- Options ---- */

typedef struct fusec_options fusec_options;

FUSEC_API fusec_status fusec_options_create(fusec_options **options);
/* Each function that destroys accepts NULL. */
FUSEC_API void fusec_options_destroy(fusec_options *options);

/* name        value
 * "kernel"    which kernel, if the spec has several
 * "precision" "f32" (the default), "tf32" or "ieee"
 * "device"    "auto" (the default: where the tensors are, with host tensors on the emulator),
 *             "cuda", "cuda:N", "emulator" or "reference" (the float64 interpreter, on host
 *             tensors); these refuse tensors that are elsewhere
 * "arch"      such as "sm_80"; the default is the GPU's, and "sm_90" without one
 * "rewrites"  "true" (the default) or "false"
 * "device_seed" "true" or "false" (the default): whether a launch's seed is the address of the
 *             number, which the kernels read when they run, as in each replay of a CUDA graph
 * "backward"  names of parameters, such as "x,w": each plan is then a forward pass, which has a
 *             backward pass for their gradients
 * "save"      "true" (the default) or "false": whether that forward pass saves what is dear to
 *             compute again, or only what it overwrites
 * "scratch"   names of parameters that a launch may overwrite once it has read them, which can
 *             shrink the workspace
 * "tuning"    the path of a file from `fusec tune`, which is read now
 * "file_name" what error messages call the spec
 */
FUSEC_API fusec_status fusec_options_set(fusec_options *options, const char *name,
                                         const char *value);

/* As `-D name=value`. */
FUSEC_API fusec_status fusec_options_define(fusec_options *options, const char *name,
                                            const char *value);

/* ---- Kernels ---- */

typedef struct fusec_kernel fusec_kernel;

/* Checks a spec of `length` bytes. It needs no GPU, since code is made by `fusec_plan_create`,
 * which also finds the mistakes that depend on open sizes. `options` may be NULL. The kernel keeps
 * copies of both. */
FUSEC_API fusec_status fusec_compile(const char *source, size_t length,
                                     const fusec_options *options, fusec_kernel **kernel);
FUSEC_API void fusec_kernel_destroy(fusec_kernel *kernel);

typedef enum fusec_param_kind {
  FUSEC_PARAM_TENSOR = 0,
  /* A tensor that a launch updates. */
  FUSEC_PARAM_MUT_TENSOR = 1,
  /* A number. It is passed as a tensor of rank 0 in host memory: a float32, a float64, or of an
   * integer element type. An integer parameter refuses what is none of its values. */
  FUSEC_PARAM_SCALAR = 2
} fusec_param_kind;

/* Later versions may add fields at the end. */
typedef struct fusec_param {
  const char *name;
  fusec_param_kind kind;
  DLDataType dtype;
} fusec_param;

/* What these return lasts as long as the kernel. An index out of range gives NULL. */
FUSEC_API const char *fusec_kernel_name(const fusec_kernel *kernel);
FUSEC_API size_t fusec_kernel_param_count(const fusec_kernel *kernel);
FUSEC_API const fusec_param *fusec_kernel_param(const fusec_kernel *kernel, size_t index);

typedef enum fusec_text {
  /* The standalone .cu file. */
  FUSEC_TEXT_CUDA = 0,
  /* The C header of its launcher. */
  FUSEC_TEXT_HEADER = 1,
  /* What `--explain` prints, and then any entries of the tuning file that were skipped. */
  FUSEC_TEXT_EXPLANATION = 2
} fusec_text;

/* What `fusec SPEC` would write, with every open name left open. It needs no GPU, and fails if
 * the spec needs a size to be known. The text lasts as long as the kernel. */
FUSEC_API fusec_status fusec_kernel_text(fusec_kernel *kernel, fusec_text which, const char **text);

/* ---- Plans ---- */

/* A kernel, for parameters of given shapes on one device. It may outlive the kernel. */
typedef struct fusec_plan fusec_plan;

/* Reads only the shapes, types and devices of `params`, which are in the spec's order. It compiles
 * if no earlier plan's code serves these sizes, and otherwise takes about a microsecond. Compiled
 * code stays loaded until the process ends, so queued work and CUDA graphs need no handle. */
FUSEC_API fusec_status fusec_plan_create(fusec_kernel *kernel, const DLTensor *params,
                                         size_t param_count, fusec_plan **plan);
FUSEC_API void fusec_plan_destroy(fusec_plan *plan);

/* Under the option "backward", the last `fusec_plan_saved_count` results of a plan are saved for
 * its backward pass. That plan takes the same parameters, then those tensors, then the gradient of
 * each real result before them, and the same seed. It gives the gradients that the option names. */
FUSEC_API fusec_status fusec_plan_create_backward(const fusec_plan *forward, fusec_plan **backward);
FUSEC_API size_t fusec_plan_saved_count(const fusec_plan *plan);

FUSEC_API size_t fusec_plan_result_count(const fusec_plan *plan);

/* The device, type and shape of a result, and the strides that need no copy. Its `data` is NULL:
 * copy the struct and fill that in. It lasts as long as the plan. An index out of range gives
 * NULL. */
FUSEC_API const DLTensor *fusec_plan_result(const fusec_plan *plan, size_t index);

/* 1 if the kernel draws random numbers, and so reads the seed of a launch; else 0. */
FUSEC_API int fusec_plan_is_seeded(const fusec_plan *plan);

/* 1 if it does, and the option "device_seed" makes that seed an address; else 0. */
FUSEC_API int fusec_plan_has_device_seed(const fusec_plan *plan);

/* Checks that `seed` is one 64-bit integer on the plan's device, and gives its address as
 * `fusec_launch` takes it. */
FUSEC_API fusec_status fusec_seed_address(const fusec_plan *plan, const DLTensor *seed,
                                          uint64_t *address);

/* As `fusec_kernel_text`, for the code that this plan runs. */
FUSEC_API fusec_status fusec_plan_text(const fusec_plan *plan, fusec_text which, const char **text);

/* The device memory that a launch with these tensors needs. That includes a copy of each tensor
 * that is strided, or not aligned to its element. With NULL for `results`, they are taken to have
 * the plan's strides. On the emulator it is always 0. */
FUSEC_API fusec_status fusec_workspace_bytes(const fusec_plan *plan, const DLTensor *params,
                                             size_t param_count, const DLTensor *results,
                                             size_t result_count, size_t *bytes);

/* Queues the kernels on `stream`, a cudaStream_t or CUstream; NULL is the default stream. The
 * tensors have the plan's shapes, and any strides; one that is written may overlap no other. The
 * workspace needs no alignment and no contents, and may be NULL if it needs no bytes.
 *
 * The first launch with a strided or unaligned tensor compiles code for it. Other than that, a
 * launch allocates nothing, never waits, and can be captured in a CUDA graph. On the emulator it
 * returns when the results are there. */
FUSEC_API fusec_status fusec_launch(const fusec_plan *plan, const DLTensor *params,
                                    size_t param_count, const DLTensor *results,
                                    size_t result_count, uint64_t seed, void *workspace,
                                    size_t workspace_bytes, void *stream);

/* NOLINTEND(readability-identifier-naming) */

#ifdef __cplusplus
}
#endif
#endif
