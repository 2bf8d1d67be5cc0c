// Reaches TI's firmware on a board, through rpmsg and the DMA heap. It has run only against a
// stand-in for the kernel's side.
#include "client/board.h"
#include "client/transport.h"
#include "protocol/module_abi.h"

#include <fcntl.h>
#include <linux/dma-buf.h>
#include <linux/dma-heap.h>
#include <linux/rpmsg.h>
#include <sys/file.h>
#include <sys/ioctl.h>
#include <sys/stat.h>

namespace c7x {
namespace {

constexpr char kEndpointName[] = "c7x-compute";
constexpr uint32_t kServiceEndpoint = 20, kAnyAddress = 0xFFFFFFFF;
/// udev takes a moment to make an endpoint's device file, and to set its permissions.
constexpr int kEndpointPollUs = 10000, kEndpointPolls = 200;
/// Where boards of 4 GB and of 8 GB have the memory that their firmware maps.
constexpr uint64_t kPhysicalBases[] = {0x8A0000000, 0x900000000};

/// An ioctl of TI's kernel, which lends a DMA buffer to the DSP for as long as the file is open.
struct Attachment {
  uint32_t buffer;
  uint64_t physicalAddress;
};
static_assert(sizeof(Attachment) == 16 && offsetof(Attachment, physicalAddress) == 8, "");
constexpr unsigned long kAttachIoctl = _IOWR(0xB7, 0, Attachment);

[[noreturn]] void fail(const std::string &action, const std::string &path) {
  const std::string reason = std::strerror(errno);
  throw Error(kErrorGeneric, action + " " + path + ": " + reason + "; run `c7x_compute doctor`");
}

File tryOpen(const std::string &path, int mode = O_RDWR) {
  return File(open(path.c_str(), mode | O_CLOEXEC));
}

File openDevice(const std::string &path, int mode = O_RDWR) {
  File file = tryOpen(path, mode);
  if (!file)
    fail("cannot open", path);
  return file;
}

class RpmsgTransport final : public Transport {
public:
  explicit RpmsgTransport(const Board &board) {
    kind = Kind::Rpmsg;
    machine = kMachineC7x;
    openNote(board.noteFile());
    allocateBuffer(board.heapFile());
    const std::string warning = attachBuffer(board.processorFile());
    description = "rpmsg (" + createEndpoint(board) + warning + ")";
  }

  ~RpmsgTransport() override {
    if (owner == getpid())
      ioctl(messages.get(), RPMSG_DESTROY_EPT_IOCTL, nullptr);
  }

  bool send(const Message &request) override {
    return write(messages.get(), request.bytes, request.size) == ssize_t(request.size);
  }

  void publish() override { synchronize(DMA_BUF_SYNC_END | DMA_BUF_SYNC_WRITE); }
  void fetch() override { synchronize(DMA_BUF_SYNC_START | DMA_BUF_SYNC_READ); }

  Resident resident() const override { return noted; }
  void setResident(const Resident &resident) override {
    noted = resident;
    if (note && pwrite(note.get(), &noted, sizeof noted, 0) != sizeof noted)
      note = File();
  }

private:
  /// Without the note a client still works, but cannot clear up after one that died.
  void openNote(const std::string &path) {
    note = File(open(path.c_str(), O_RDWR | O_CLOEXEC | O_NOFOLLOW));
    if (!note) {
      note = File(open(path.c_str(), O_RDWR | O_CLOEXEC | O_CREAT | O_EXCL, 0600));
      fchmod(note.get(), 0666);
    }
    if (note && flock(note.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK)
      throw Error(kErrorBusy, "the DSP is busy with another client");
    if (pread(note.get(), &noted, sizeof noted, 0) != sizeof noted ||
        noted.fileBytes > kStaging.bytes)
      noted = {};
  }

  void allocateBuffer(const std::string &heap) {
    dma_heap_allocation_data allocation{};
    allocation.len = kShared.bytes;
    allocation.fd_flags = O_RDWR | O_CLOEXEC;
    const File file = openDevice(heap, O_RDONLY);
    if (ioctl(file.get(), DMA_HEAP_IOCTL_ALLOC, &allocation) != 0) {
      if (errno == ENOMEM)
        throw Error(kErrorBusy, "the DSP is busy: another process holds memory of " + heap +
                                    ", or that heap is smaller than 512 MiB");
      fail("cannot allocate from", heap);
    }
    dmaBuffer = File(int(allocation.fd));
    buffer = Mapping(dmaBuffer, kShared.bytes);
    if (!buffer.get())
      fail("cannot map the memory of", heap);
  }

  /// Returns a warning, if there is one.
  std::string attachBuffer(const std::string &path) {
    processor = openDevice(path, O_RDONLY);
    Attachment attachment{uint32_t(dmaBuffer.get()), 0};
    if (ioctl(processor.get(), kAttachIoctl, &attachment) != 0)
      fail("cannot attach the shared buffer to", path);
    for (const uint64_t base : kPhysicalBases)
      if (attachment.physicalAddress == base)
        return "";
    char warning[96];
    std::snprintf(warning, sizeof warning,
                  "; the buffer is at %#llx, where no known firmware looks",
                  static_cast<unsigned long long>(attachment.physicalAddress));
    return warning;
  }

  std::string createEndpoint(const Board &board) {
    // This process holds the whole heap, so any endpoint of this name is a dead client's.
    for (const std::string &path : board.endpointFiles(kEndpointName))
      ioctl(tryOpen(path).get(), RPMSG_DESTROY_EPT_IOCTL, nullptr);
    const std::vector<std::string> before = board.endpointFiles(kEndpointName);

    rpmsg_endpoint_info endpoint{};
    std::memcpy(endpoint.name, kEndpointName, sizeof kEndpointName);
    endpoint.src = kAnyAddress;
    endpoint.dst = kServiceEndpoint;
    const File control = openDevice(board.controlFile());
    if (ioctl(control.get(), RPMSG_CREATE_EPT_IOCTL, &endpoint) != 0)
      fail("cannot create an endpoint on", board.controlFile());

    int error = ENOENT;
    for (int polls = 0; polls < kEndpointPolls; ++polls, usleep(kEndpointPollUs)) {
      for (const std::string &path : board.endpointFiles(kEndpointName)) {
        if (std::count(before.begin(), before.end(), path) != 0)
          continue;
        messages = tryOpen(path);
        if (messages)
          return path;
        error = errno;
      }
    }
    errno = error;
    fail("cannot open the new endpoint of", board.controlFile());
  }

  void synchronize(uint64_t flags) {
    dma_buf_sync request{flags};
    while (ioctl(dmaBuffer.get(), DMA_BUF_IOCTL_SYNC, &request) != 0)
      if (errno != EINTR && errno != EAGAIN)
        fail("cannot synchronise", "the shared buffer");
  }

  File note, dmaBuffer, processor;
  Resident noted{};
  pid_t owner = getpid();
};

} // namespace

std::unique_ptr<Transport> connectToBoard() {
  const Board board;
  for (const Finding &finding : board.examine())
    if (!finding.fix.empty())
      throw Error(kErrorGeneric, "this board's DSP is not ready: " + finding.detail + "; " +
                                     finding.fix + " (`c7x_compute doctor` lists every problem)");
  return std::make_unique<RpmsgTransport>(board);
}

} // namespace c7x
