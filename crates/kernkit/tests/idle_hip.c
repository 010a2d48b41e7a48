/* A stand-in for HIP, with one card whose memory is the host's and whose kernels do nothing. */
#include <stdlib.h>
#include <string.h>

const char *hipGetErrorName(int status) { return "hipErrorUnknown"; }
int hipGetDeviceCount(int *count) { return *count = 1, 0; }
int hipGetDevice(int *device) { return *device = 0; }
int hipGetDevicePropertiesR0600(char *properties, int device) {
    strcpy(properties, "An idle card");
    *(int *)(properties + 388) = 304;
    strcpy(properties + 1160, getenv("ARCHITECTURE"));
    return 0;
}
int hipMalloc(void **address, size_t bytes) { return posix_memalign(address, 256, bytes) ? 2 : 0; }
int hipFree(void *address) { return free(address), 0; }
int hipMemset(void *to, int byte, size_t bytes) { return memset(to, byte, bytes), 0; }
int hipMemcpyHtoD(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int hipMemcpyDtoH(void *to, void *from, size_t bytes) { return memcpy(to, from, bytes), 0; }
int hipModuleLoadData(void **module, const void *image) { return memcmp(image, "\177ELF", 4) != 0; }

#define SUCCEEDS(name) int name() { return 0; }
SUCCEEDS(hipSetDevice)
SUCCEEDS(hipDeviceSynchronize)
SUCCEEDS(hipModuleGetFunction)
SUCCEEDS(hipModuleUnload)
SUCCEEDS(hipModuleLaunchKernel)
SUCCEEDS(hipEventCreate)
SUCCEEDS(hipEventRecord)
SUCCEEDS(hipEventSynchronize)
SUCCEEDS(hipEventElapsedTime)
SUCCEEDS(hipEventDestroy)
