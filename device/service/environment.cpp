#include "service/environment.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

namespace c7x {
namespace {

/// One printf writes less than this, as in TI's firmware.
constexpr size_t kLineBytes = 512;
constexpr int kSramPool = 0, kDdrPool = 1;

/// Exports take no context, so they find it here.
Environment *current;

int printList(const char *format, va_list arguments) {
  char line[kLineBytes];
  const int length = vsnprintf(line, sizeof line, format, arguments);
  if (length > 0)
    current->console.write(line, size_t(length) < sizeof line ? size_t(length) : sizeof line - 1);
  return length;
}

int print(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = printList(format, arguments);
  va_end(arguments);
  return length;
}

int printToBuffer(char *buffer, size_t bytes, const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  const int length = vsnprintf(buffer, bytes, format, arguments);
  va_end(arguments);
  return length;
}

int putText(const char *text, void * /*stream*/) {
  current->console.write(text, strlen(text));
  return 0;
}

int putCharacter(int code) {
  const char character = char(code);
  current->console.write(&character, 1);
  return code;
}

int putLine(const char *text) {
  putText(text, nullptr);
  return putCharacter('\n');
}

void traceText(const char *text) { current->platform.trace(text); }

void traceFormat(const char *format, ...) {
  char line[kLineBytes];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  traceText(line);
}

/// Stands for fflush, and for cache maintenance: both platforms are coherent.
int doNothing() { return 0; }

void abortModule() { current->platform.abortModule(); }

struct Unstoppable {
  Unstoppable() { current->platform.setStoppable(false); }
  ~Unstoppable() { current->platform.setStoppable(true); }
};

void *allocateDdr(uint64_t bytes, uint64_t alignment, Pool::Owner owner) {
  const Unstoppable scope;
  void *block = current->ddr.allocate(bytes, alignment, owner);
  if (!block && bytes != 0)
    current->shortage = current->ddr.shortage(bytes);
  return block;
}

void *allocateHeap(size_t bytes) { return allocateDdr(bytes, 0, current->heapOwner); }

void *allocateZeroed(size_t count, size_t size) {
  size_t bytes;
  void *block = __builtin_mul_overflow(count, size, &bytes) ? nullptr : allocateHeap(bytes);
  return block ? memset(block, 0, bytes) : nullptr;
}

void releaseHeap(void *block) {
  const Unstoppable scope;
  current->ddr.release(block, current->heapOwner);
}

void *allocateFromPool(size_t bytes, size_t alignment, int pool) {
  if (pool == kDdrPool)
    return allocateDdr(bytes, alignment, kCallOwner);
  const Unstoppable scope;
  return pool == kSramPool ? current->sram.allocate(bytes, alignment, kCallOwner) : nullptr;
}

void releaseToPool(void *block) {
  const Unstoppable scope;
  if (!current->ddr.release(block, kCallOwner))
    current->sram.release(block, kCallOwner);
}

size_t freeBytes(int pool) {
  if (pool != kSramPool && pool != kDdrPool)
    return 0;
  const PoolUse use = (pool == kSramPool ? current->sram : current->ddr).use();
  return use.totalBytes - use.usedBytes;
}

void *allocateWorkspace(int /*deviceType*/, int /*deviceId*/, uint64_t bytes, int /*code*/,
                        int /*bits*/) {
  return allocateDdr(bytes, 0, kCallOwner);
}

int releaseWorkspace(int /*deviceType*/, int /*deviceId*/, void *block) {
  releaseToPool(block);
  return 0;
}

uint8_t *l2Base() { return current->l2; }
uint32_t l2Bytes() { return kL2Bytes; }

int dmaCopy(int queue, void *to, const void *from, int bytes, int /*bypassCache*/) {
  if (queue != 0 || bytes < 0)
    return -1;
  memmove(to, from, size_t(bytes));
  return 0;
}

int dmaWait(int queue, int /*mostInFlight*/) { return queue == 0 ? 0 : -1; }

/// The loader fills in a variable's block and its offset there.
struct ThreadLocalIndex {
  uint8_t *block;
  uint64_t offset;
};

void *threadLocalAddress(const ThreadLocalIndex *index) { return index->block + index->offset; }

const uint64_t stackGuard = 0x5BD1E9955BD1E900;
/// What stdout and stderr hold. Every stream leads to the console.
void *const stream = nullptr;

struct Export {
  const char *name;
  const void *address;
};

template <typename T> const void *addressOf(T *target) {
  return reinterpret_cast<const void *>(target);
}

} // namespace

const void *Environment::find(const char *name) const {
  // Not static: the casts could make that a constructor, which firmware does not run.
  const Export table[] = {
      {"memcpy", addressOf(memcpy)},
      {"memset", addressOf(memset)},
      {"memcmp", addressOf(memcmp)},
      {"memmove", addressOf(memmove)},
      {"printf", addressOf(print)},
      {"puts", addressOf(putLine)},
      {"vprintf", addressOf(printList)},
      {"snprintf", addressOf(printToBuffer)},
      {"vsnprintf", addressOf(vsnprintf)},
      {"fputs", addressOf(putText)},
      {"fflush", addressOf(doNothing)},
      {"malloc", addressOf(allocateHeap)},
      {"calloc", addressOf(allocateZeroed)},
      {"free", addressOf(releaseHeap)},
      {"abort", addressOf(abortModule)},
      {"CacheP_inv", addressOf(doNothing)},
      {"CacheP_wb", addressOf(doNothing)},
      {"CacheP_wbInv", addressOf(doNothing)},
      {"tvm_dsp_cache_writeback", addressOf(doNothing)},
      {"tvm_dsp_cache_invalidate", addressOf(doNothing)},
      {"tvm_dsp_cache_writeback_invalidate", addressOf(doNothing)},
      {"tvm_dsp_log", addressOf(print)},
      {"DebugP_log", addressOf(traceFormat)},
      {"dsp_trace_msg", addressOf(traceText)},
      {"TVMBackendAllocWorkspace", addressOf(allocateWorkspace)},
      {"TVMBackendFreeWorkspace", addressOf(c7x::releaseWorkspace)},
      {"tvm_dsp_alloc", addressOf(allocateFromPool)},
      {"tvm_dsp_free", addressOf(releaseToPool)},
      {"tvm_dsp_get_free_memory", addressOf(freeBytes)},
      {"tvm_dsp_get_l2_base", addressOf(l2Base)},
      {"tvm_dsp_get_l2_size", addressOf(l2Bytes)},
      {"tvm_dsp_dma_copy", addressOf(dmaCopy)},
      {"tvm_dsp_dma_wait", addressOf(dmaWait)},
      // TI's firmware lacks these, which GCC and Clang call without being asked.
      {"bcmp", addressOf(memcmp)},
      {"strlen", addressOf(strlen)},
      {"putchar", addressOf(putCharacter)},
      {"stdout", addressOf(&stream)},
      {"stderr", addressOf(&stream)},
      {"__tls_get_addr", addressOf(threadLocalAddress)},
      {"__stack_chk_fail", addressOf(abortModule)},
      {"__stack_chk_guard", &stackGuard},
  };
  for (const Export &entry : table)
    if (strcmp(entry.name, name) == 0)
      return entry.address;
  return platform.findExport(name);
}

void printAsModule(const char *text) { putText(text, nullptr); }

void Environment::enter(Pool::Owner heap) {
  current = this;
  heapOwner = heap;
  shortage = {};
}

void Environment::releaseWorkspace() {
  ddr.releaseAll(kCallOwner);
  sram.releaseAll(kCallOwner);
}

} // namespace c7x
