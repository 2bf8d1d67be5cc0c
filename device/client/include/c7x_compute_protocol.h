/* The constants of the protocol, under the names that programs for TI's client use. */
#ifndef FERRULE_C7X_COMPUTE_PROTOCOL_H
#define FERRULE_C7X_COMPUTE_PROTOCOL_H

#include <stdint.h>

#define C7X_SERVICE_NAME "c7x-compute"
#define C7X_SERVICE_ENDPOINT 20
#define C7X_SERVICE_VERSION 0x020000
#define C7X_VERSION_MAJOR(version) ((version) >> 16 & 0xFF)
#define C7X_VERSION_MINOR(version) ((version) >> 8 & 0xFF)
#define C7X_VERSION_PATCH(version) ((version) & 0xFF)

#define C7X_MAX_MSG_SIZE 512
#define C7X_TENSOR_MAX_NDIM 6
#define C7X_INFER_FLAG_KV_RESIDENT (1U << 16)

/* The shared buffer and its regions, at the DSP's addresses. The physical one is an 8 GB board's.
 */
#define C7X_SHARED_BASE 0xC0000000ULL
#define C7X_SHARED_PHYS_BASE 0x900000000ULL
#define C7X_SHARED_SIZE (512ULL << 20)
#define C7X_STAGING_ADDR C7X_SHARED_BASE
#define C7X_STAGING_SIZE (468ULL << 20)
#define C7X_KV_ADDR (C7X_STAGING_ADDR + C7X_STAGING_SIZE)
#define C7X_KV_SIZE (12ULL << 20)
#define C7X_KV_NUM_TENSORS 60
#define C7X_KV_TENSOR_SIZE 196608
#define C7X_RESULT_ADDR (C7X_KV_ADDR + C7X_KV_SIZE)
#define C7X_RESULT_SIZE (32ULL << 20)
#define C7X_PRINTF_BUF_SIZE (64ULL << 10)
#define C7X_PRINTF_BUF_ADDR (C7X_RESULT_ADDR + C7X_RESULT_SIZE - C7X_PRINTF_BUF_SIZE)

#define C7X_REGION_HOLDS(start, length, address, bytes)                                            \
  ((uint64_t)(bytes) <= (length) && (uint64_t)(address) - (start) <= (length) - (uint64_t)(bytes))
#define C7X_IS_VALID_STAGING_ADDR(address, bytes)                                                  \
  C7X_REGION_HOLDS(C7X_STAGING_ADDR, C7X_STAGING_SIZE, address, bytes)
#define C7X_IS_VALID_KV_ADDR(address, bytes)                                                       \
  C7X_REGION_HOLDS(C7X_KV_ADDR, C7X_KV_SIZE, address, bytes)
#define C7X_IS_VALID_RESULT_ADDR(address, bytes)                                                   \
  C7X_REGION_HOLDS(C7X_RESULT_ADDR, C7X_RESULT_SIZE, address, bytes)
#define C7X_IS_VALID_INPUT_ADDR(address, bytes)                                                    \
  (C7X_IS_VALID_STAGING_ADDR(address, bytes) || C7X_IS_VALID_KV_ADDR(address, bytes))

#define C7X_MSG_PING 0x0001
#define C7X_MSG_GET_STATUS 0x0003
#define C7X_MSG_DYN_LOAD 0x0010
#define C7X_MSG_DYN_UNLOAD 0x0012
#define C7X_MSG_MODEL_LOAD 0x0020
#define C7X_MSG_INFER 0x0021
#define C7X_MSG_MODEL_UNLOAD 0x0022
#define C7X_MSG_INFER_LARGE 0x0023
#define C7X_MSG_PING_RESP 0x1001
#define C7X_MSG_STATUS_RESP 0x1003
#define C7X_MSG_DYN_LOAD_RESP 0x1010
#define C7X_MSG_DYN_UNLOAD_RESP 0x1012
#define C7X_MSG_MODEL_LOAD_RESP 0x1020
#define C7X_MSG_INFER_RESP 0x1021
#define C7X_MSG_MODEL_UNLOAD_RESP 0x1022

#define C7X_STATUS_SUCCESS 0
#define C7X_STATUS_ERR_GENERIC (-1)
#define C7X_STATUS_ERR_INVALID (-2)
#define C7X_STATUS_ERR_NOMEM (-3)
#define C7X_STATUS_ERR_BUSY (-4)
#define C7X_STATUS_ERR_TIMEOUT (-5)
#define C7X_STATUS_ERR_ADDR (-6)
#define C7X_STATUS_ERR_SIZE (-7)
#define C7X_STATUS_ERR_OP (-8)
#define C7X_STATUS_ERR_LOAD (-9)
#define C7X_STATUS_ERR_SYMBOL (-10)
#define C7X_STATUS_ERR_CALL (-11)
#define C7X_STATUS_ERR_HANDLE (-12)
#define C7X_STATUS_ERR_WEIGHTS (-13)
#define C7X_STATUS_ERR_TENSOR (-14)

#endif
