#include "service/service.h"

#include <stdarg.h>
#include <stdio.h>

namespace c7x {

void Service::attach(uint8_t *buffer) {
  shared = buffer;
  environment.console = Console(buffer);
}

Message Service::handle(const Message &request) {
  if (request.size < sizeof(Header))
    return {};
  const Header &header = request.header;
  if (isInference(header.type) || header.type == kDynLoad || header.type == kModelLoad)
    environment.console.clear();

  const size_t least = messageSizes(header.type).request;
  if (least == 0 || request.size < least || request.size > kMessageBytes) {
    const Status status =
        least == 0 ? refuse(kErrorInvalid, "unknown message type %#x", header.type)
                   : refuse(kErrorInvalid, "a message of type %#x takes %zu to %zu bytes",
                            header.type, least, kMessageBytes);
    Message reply{};
    reply.size = sizeof(Header);
    reply.header = {header.type | kReplyBit, header.sequence, sizeof(Header), status};
    return reply;
  }

  Message reply = emptyReply(header, kSuccess);
  reply.header.status = dispatch(request, reply);
  reply.header.length = uint32_t(reply.size);
  return reply;
}

Status Service::dispatch(const Message &request, Message &reply) {
  switch (request.header.type) {
  case kPing:
    reply.ping = {reply.header, kServiceVersion, platform.uptimeMs()};
    return kSuccess;
  case kGetStatus:
    reply.status = {reply.header, kServiceVersion, platform.uptimeMs(), counters.jobsCompleted,
                    counters.jobsFailed};
    return kSuccess;
  case kGetPools:
    reply.pools = {reply.header, environment.ddr.use(), environment.sram.use(), 0, 0};
    for (const Module &module : modules)
      reply.pools.modules += module.handle != 0;
    for (const Model &model : models)
      reply.pools.models += model.id != 0;
    return kSuccess;
  case kDynLoad:
    return loadModule(request.load, reply.dynLoaded);
  case kDynUnload:
    return unloadModule(request.unload.id, /*runHooks=*/true);
  case kModelLoad:
    return loadModel(request.load, reply.modelLoaded);
  case kModelUnload:
    return unloadModel(request.unload.id);
  default: {
    const Status status = infer(request, reply);
    environment.releaseWorkspace();
    ++(status == kSuccess ? counters.jobsCompleted : counters.jobsFailed);
    reply.inferred.printfBytes = environment.console.size();
    return status;
  }
  }
}

Message Service::recover(const Message &request, Status status, const char *reason) {
  if (request.size < sizeof(Header) || messageSizes(request.header.type).request == 0)
    return handle(request);
  const uint32_t type = request.header.type;
  environment.releaseWorkspace();
  for (Module &module : modules)
    if (module.handle == 0)
      release(module);
  if (type == kDynUnload)
    unloadModule(request.unload.id, /*runHooks=*/false);
  if (type == kDynLoad && status == kErrorCall)
    status = kErrorLoad;

  Message reply = emptyReply(request.header, refuse(status, "%s", reason));
  if (isInference(type)) {
    ++counters.jobsFailed;
    reply.inferred.printfBytes = environment.console.size();
  }
  return reply;
}

void Service::endSession(bool runHooks) {
  for (Module &module : modules)
    if (module.handle != 0 && !module.isKept)
      unloadModule(module.handle, runHooks);
  for (Model &model : models)
    if (model.id != 0 && !model.isKept)
      unloadModel(model.id);
}

Status Service::refuse(Status status, const char *format, ...) {
  char line[320];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(line, sizeof line, format, arguments);
  va_end(arguments);
  environment.console.writeLine(line);
  platform.trace(line);
  return status;
}

Status Service::refuseShortage(const char *what, uint64_t bytes, Shortage &shortage) {
  const PoolUse use = environment.ddr.use();
  shortage = environment.ddr.shortage(bytes);
  return refuse(kErrorNoMemory, "%s needs %zu bytes, and the pool has %zu free of %zu", what,
                size_t(bytes), size_t(use.totalBytes - use.usedBytes), size_t(use.totalBytes));
}

} // namespace c7x
