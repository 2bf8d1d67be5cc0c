/* The C interface of libc7x_arm_runtime.so. The first half has the names and signatures of TI's
 * client. Applications in C++ are better served by c7x_runtime.h.
 *
 * An `int` is 0, or a negative status of the protocol, which c7x_last_error explains. A client is
 * for one thread at a time. */
#ifndef FERRULE_C7X_COMPUTE_CLIENT_H
#define FERRULE_C7X_COMPUTE_CLIENT_H

#include "c7x_compute_protocol.h"

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* The room that the `outputs` of c7x_client_infer must have, unless the module is known. */
#define C7X_MAX_OUTPUTS 128

/* NOLINTBEGIN(readability-identifier-naming) */
typedef struct c7x_client c7x_client_t;

typedef struct {
  uint32_t version, uptime_ms, jobs_completed, jobs_failed;
} c7x_status_t;

/* A dense row-major tensor, with DLPack's type code. */
typedef struct {
  void *data;
  size_t data_size;
  int32_t ndim, dtype_code, dtype_bits;
  int64_t shape[C7X_TENSOR_MAX_NDIM];
} c7x_tensor_desc_t;
/* NOLINTEND(readability-identifier-naming) */

/* Connects to the socket in C7X_COMPUTE_SOCKET if that is set, or else to a board's DSP, or else to
 * a service of its own. NULL on failure. */
c7x_client_t *c7x_client_open(void);
/* Unloads what this client loaded, and frees it. NULL is allowed. */
void c7x_client_close(c7x_client_t *client);

int c7x_client_ping(c7x_client_t *client, uint32_t *version, uint32_t *uptime_ms);
int c7x_client_get_status(c7x_client_t *client, c7x_status_t *status);

/* The staging and result regions. The caller may use staging from the offset on. */
void *c7x_client_get_input_buffer(c7x_client_t *client, size_t *size);
void *c7x_client_get_output_buffer(c7x_client_t *client, size_t *size);
size_t c7x_client_get_input_data_offset(c7x_client_t *client);

int c7x_client_dyn_load(c7x_client_t *client, const char *file, uint32_t *handle);
int c7x_client_dyn_unload(c7x_client_t *client, uint32_t handle);
/* For a weights file of TI's compiler. Ferrule's modules hold their weights, and take model 0. */
int c7x_client_model_load(c7x_client_t *client, const char *file, uint32_t *model);
int c7x_client_model_unload(c7x_client_t *client, uint32_t model);

/* An input in staging is used where it lies, and any other is copied there. The outputs point into
 * the result region, and are valid until the next inference. `cycles` may be NULL. */
int c7x_client_infer(c7x_client_t *client, uint32_t handle, uint32_t model,
                     const c7x_tensor_desc_t *inputs, int num_inputs, c7x_tensor_desc_t *outputs,
                     int *num_outputs, uint64_t *cycles);
/* Runs `repeat` times, and gives the last run's cycles. */
int c7x_client_infer_repeat(c7x_client_t *client, uint32_t handle, uint32_t model,
                            const c7x_tensor_desc_t *inputs, int num_inputs,
                            c7x_tensor_desc_t *outputs, int *num_outputs, uint64_t *cycles,
                            uint32_t repeat);
/* The low 16 bits of `flags` are the repeats. With C7X_INFER_FLAG_KV_RESIDENT, the outputs after
 * the first stay in the KV region. Each input with a size and no data is the next slot there. */
int c7x_client_infer_flags(c7x_client_t *client, uint32_t handle, uint32_t model,
                           const c7x_tensor_desc_t *inputs, int num_inputs,
                           c7x_tensor_desc_t *outputs, int *num_outputs, uint64_t *cycles,
                           uint32_t flags);

/* 1, with the bytes that were wanted of the pool, were free and were in it, if the last load or
 * inference ran out of memory. Otherwise 0. A pointer may be NULL. */
int c7x_client_get_last_oom(c7x_client_t *client, uint32_t *requested, uint32_t *free_bytes,
                            uint32_t *total);

const char *c7x_strerror(int status);

/* The rest is Ferrule's own. */

/* The cause of this thread's last failure. */
const char *c7x_last_error(void);

/* Such as "rpmsg (/dev/rpmsg1)", "socket (/run/c7x.sock, linux)" or "private (linux)". */
const char *c7x_client_transport(c7x_client_t *client);

/* How long an inference may take. */
int c7x_client_set_timeout(c7x_client_t *client, double seconds);

/* Sets aside room in staging, aligned to 128, until the client closes. NULL if it is full. */
void *c7x_client_reserve(c7x_client_t *client, size_t bytes);

/* Loads the last module again, which starts its state afresh, and updates its handle. */
int c7x_client_reload(c7x_client_t *client, uint32_t *handle);

/* What the last inference gave. It is valid until the next. */
typedef struct {
  const c7x_tensor_desc_t *outputs;
  const char *log; /* what the module printed */
  uint64_t log_size, cycles;
  uint64_t bytes_copied; /* of the inputs, by the client */
  int32_t num_outputs;
  int32_t returned; /* by cg_main_dsp */
} c7x_result_t;

/* An inference that a signal can interrupt, for language bindings. Either function may return
 * C7X_INTERRUPTED; then call c7x_client_resume, or just go on to something else. */
#define C7X_INTERRUPTED 1
int c7x_client_run(c7x_client_t *client, uint32_t handle, const c7x_tensor_desc_t *inputs,
                   int num_inputs, c7x_result_t *result);
int c7x_client_resume(c7x_client_t *client, c7x_result_t *result);

/* Does all that c7x_client_close does to the service, which is then free for another client. The
 * regions stay mapped, as zeros, until c7x_client_close. */
void c7x_client_disconnect(c7x_client_t *client);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
