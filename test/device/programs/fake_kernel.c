/* Preloaded into a client, this stands in for the ioctls of a board's kernel. The DSP is the socket
 * `dsp` in C7X_COMPUTE_ROOT, which also hears of each cache operation. The numbers are spelled out,
 * so that the client's headers are not checked against themselves. */
#define _GNU_SOURCE
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

static int dsp = -1, buffer = -1, processor = -1;

static const char *in_root(const char *name) {
  static char path[4096];
  snprintf(path, sizeof path, "%s/%s", getenv("C7X_COMPUTE_ROOT"), name);
  return path;
}

static int is_file(int file, const char *name) {
  char link[64], path[4096] = {0};
  snprintf(link, sizeof link, "/proc/self/fd/%d", file);
  return readlink(link, path, sizeof path - 1) > 0 && strcmp(path, in_root(name)) == 0;
}

int open(const char *path, int flags, ...) {
  va_list arguments;
  va_start(arguments, flags);
  const int mode = va_arg(arguments, int);
  va_end(arguments);
  if (strcmp(path, in_root("dev/rpmsg12")) == 0)
    return dup(dsp);
  /* A board may let its users only read these two. */
  if ((strstr(path, "dev/dma_heap/") || strstr(path, "dev/remoteproc")) &&
      (flags & O_ACCMODE) != O_RDONLY)
    return errno = EACCES, -1;
  return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);
}

static int connect_to_dsp(void) {
  struct sockaddr_un address = {AF_UNIX, {0}};
  char byte, control[CMSG_SPACE(sizeof(int))];
  struct iovec content = {&byte, 1};
  struct msghdr packet = {NULL, 0, &content, 1, control, sizeof control, 0};
  strncpy(address.sun_path, in_root("dsp"), sizeof address.sun_path - 1);
  dsp = socket(AF_UNIX, SOCK_SEQPACKET, 0);
  if (connect(dsp, (struct sockaddr *)&address, sizeof address) || recvmsg(dsp, &packet, 0) != 1)
    return errno = ENOMEM, -1;
  memcpy(&buffer, CMSG_DATA(CMSG_FIRSTHDR(&packet)), sizeof buffer);
  return 0;
}

int ioctl(int file, unsigned long request, void *argument) {
  uint32_t *words = argument;
  uint64_t *longs = argument;
  switch (request) {
  case 0xC0184800: /* DMA_HEAP_IOCTL_ALLOC */
    assert(is_file(file, "dev/dma_heap/carveout_vision_apps_shared-memories"));
    assert(longs[0] == 512 << 20 && words[3] == (O_RDWR | O_CLOEXEC));
    if (connect_to_dsp() != 0)
      return -1;
    words[2] = (uint32_t)buffer;
    return 0;
  case 0xC010B700: /* attach a DMA buffer */
    assert(is_file(file, "dev/remoteproc3") && words[0] == (uint32_t)buffer);
    processor = file;
    longs[1] = getenv("FAKE_PHYSICAL") ? 0x1000 : 0x8A0000000;
    return 0;
  case 0x4028B501: /* RPMSG_CREATE_EPT_IOCTL */
    assert(is_file(file, "dev/rpmsg_ctrl2") && strcmp(argument, "c7x-compute") == 0);
    assert(words[8] == 0xFFFFFFFF && words[9] == 20);
    return symlink("../../endpoint", in_root("sys/class/rpmsg/rpmsg12"));
  case 0xB502: /* RPMSG_DESTROY_EPT_IOCTL */
    return file < 0 ? -1 : unlink(in_root("sys/class/rpmsg/rpmsg12"));
  case 0x40086200: /* DMA_BUF_IOCTL_SYNC, with END | WRITE or START | READ */
    assert(file == buffer && is_file(processor, "dev/remoteproc3"));
    assert(longs[0] == 6 || longs[0] == 1);
    return write(dsp, longs[0] == 6 ? "W" : "R", 1) == 1 ? 0 : -1;
  default:
    return (int)syscall(SYS_ioctl, file, request, argument);
  }
}
