// A stand-in for libcuda.so.1, under which the real cuda-core runs with no GPU. Memory is the host's, work is
// done when it is launched, and each cubin stands for a library that g++ built from the same source.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <pthread.h>

enum {
  SUCCESS, INVALID_VALUE, OUT_OF_MEMORY, INVALID_IMAGE = 200, INVALID_CONTEXT = 201, NOT_FOUND = 500,
  LAUNCH_FAILED = 719, NOT_SUPPORTED = 801, CAPTURE_UNSUPPORTED = 900,
};
enum { MOST_ARGUMENTS = 512 };

struct Kernel { int (*read_arguments)(void**, long*); void (*enter)(const long*); int more_shared_bytes; };
struct Launch { Kernel* kernel; long* words; int blocks, threads, shared_bytes; Launch* next; };
struct Graph { Launch *first, *last; };
struct Stream { Graph* capturing; };
struct Module { char* cubin; long size; void* library; Module* next; };
struct LaunchConfig { unsigned grid[3], block[3], shared_bytes; Stream* stream; };

template <class T> static T* make(T value) { return &(*(T*)malloc(sizeof(T)) = value); }
static Module* modules;
static int the_context, the_pool;
static __thread void* current;
static pthread_mutex_t running = PTHREAD_MUTEX_INITIALIZER;

static int unsupported() { return NOT_SUPPORTED; }

extern "C" {
int run_grid(void (*entry)(const long*), const long* words, int blocks, int threads, int shared_bytes);

// Tests set these. The error is that of every later launch.
long driver_version = 13000, compute_major = 8, launch_error, free_bytes = 4L << 30;

void register_module(const char* cubin, long size, const char* path) {
  modules = make(Module{(char*)memcpy(malloc(size), cubin, size), size, dlopen(path, RTLD_NOW), modules});
}

int cuGetProcAddress_v2(const char* name, void** function, int, long, int* status) {
  static void* self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  void* found = dlsym(self, name);
  *function = found ? found : (void*)unsupported;
  if (status) *status = SUCCESS;
  return SUCCESS;
}

int cuInit(unsigned) { return SUCCESS; }
int cuDriverGetVersion(int* version) { return *version = driver_version, SUCCESS; }
// NVRTC asks for the driver's cache of compiled code.
int cuGetExportTable(void**, void*) { return NOT_SUPPORTED; }
int cuGetErrorName(int, const char** name) { return *name = "CUDA_ERROR", SUCCESS; }
int cuGetErrorString(int, const char** text) { return *text = "the stand-in driver failed", SUCCESS; }

int cuDeviceGetCount(int* count) { return *count = 1, SUCCESS; }
int cuDeviceGet(int* device, int number) { return *device = number, SUCCESS; }
int cuDeviceGetName(char* name, int length, int) { return snprintf(name, length, "emulated on the CPU"), SUCCESS; }
int cuDeviceGetAttribute(int* value, int attribute, int) {
  enum { MAJOR = 75, MEMORY_POOLS = 115 };
  return *value = attribute == MAJOR ? compute_major : attribute == MEMORY_POOLS, SUCCESS;
}

int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &the_context, SUCCESS; }
int cuDevicePrimaryCtxRelease(int) { return SUCCESS; }
int cuCtxSetCurrent(void* context) { return current = context, SUCCESS; }
int cuCtxGetCurrent(void** context) { return *context = current, SUCCESS; }
int cuCtxGetDevice(int* device) { return *device = 0, current ? SUCCESS : INVALID_CONTEXT; }
int cuCtxGetStreamPriorityRange(int* least, int* greatest) { return *least = *greatest = 0, SUCCESS; }

int cuStreamCreateWithPriority(Stream** stream, unsigned, int) { return *stream = make(Stream{}), SUCCESS; }
int cuStreamDestroy(Stream* stream) { return free(stream), SUCCESS; }
int cuStreamSynchronize(Stream* stream) { return stream->capturing ? CAPTURE_UNSUPPORTED : SUCCESS; }

int cuMemGetInfo(long* unused, long* total) {
  return *unused = *total = free_bytes, current ? SUCCESS : INVALID_CONTEXT;
}
int cuDeviceGetMemPool(void** pool, int) { return *pool = &the_pool, SUCCESS; }
int cuMemPoolGetAttribute(void*, int, long* value) { return *value = 0, SUCCESS; }
int cuMemPoolSetAttribute(void*, int, void*) { return SUCCESS; }
int cuMemAllocFromPoolAsync(char** address, long size, void*, Stream*) {
  if (size > free_bytes) return OUT_OF_MEMORY;
  // Its size lies before it. New memory holds NaN, as a device's may hold anything.
  char* block = (char*)aligned_alloc(256, (size + 511) / 256 * 256);
  free_bytes -= *(long*)block = size;
  return *address = (char*)memset(block + 256, 0xFF, size), SUCCESS;
}
int cuMemFreeAsync(char* address, Stream*) {
  free_bytes += *(long*)(address - 256);
  return free(address - 256), SUCCESS;
}
int cuMemsetD8Async(void* address, char value, long size, Stream*) { return memset(address, value, size), SUCCESS; }
int cuMemcpyAsync(void* to, const void* from, long size, Stream*) { return memmove(to, from, size), SUCCESS; }

int cuLibraryLoadData(void** library, const char* cubin, ...) {
  for (Module* module = modules; module; module = module->next) {
    long same = 0;
    while (same < module->size && cubin[same] == module->cubin[same]) same++;
    if (same == module->size) return *library = module->library, SUCCESS;
  }
  return INVALID_IMAGE;
}
int cuLibraryUnload(void*) { return SUCCESS; }
int cuLibraryGetKernel(Kernel** kernel, void* library, const char* name) {
  char symbol[100];
  snprintf(symbol, sizeof symbol, "entry_%s", name);
  return (*kernel = (Kernel*)dlsym(library, symbol)) ? SUCCESS : NOT_FOUND;
}
int cuKernelSetAttribute(int attribute, int bytes, Kernel* kernel, int) {
  enum { MOST_DYNAMIC_SHARED_BYTES = 8 };
  if (attribute != MOST_DYNAMIC_SHARED_BYTES || bytes > 99 << 10) return INVALID_VALUE;
  return kernel->more_shared_bytes = bytes - (48 << 10), SUCCESS;
}

int cuThreadExchangeStreamCaptureMode(int*) { return SUCCESS; }
int cuStreamBeginCapture(Stream* stream, int) { return stream->capturing = make(Graph{}), SUCCESS; }
int cuStreamIsCapturing(Stream* stream, int* status) { return *status = stream->capturing != 0, SUCCESS; }
int cuStreamGetCaptureInfo(Stream* stream, int* status, long*, Graph** graph, ...) {
  if (graph) *graph = stream->capturing;
  return cuStreamIsCapturing(stream, status);
}
int cuStreamEndCapture(Stream* stream, Graph** graph) {
  *graph = stream->capturing;
  return stream->capturing = 0, SUCCESS;
}
int cuLaunchKernelEx(const LaunchConfig* config, Kernel* kernel, void** arguments, void**) {
  Graph* graph = config->stream->capturing;
  if (!graph || !config->grid[0] || config->block[0] > 256) return INVALID_VALUE;
  if (config->shared_bytes > (48 << 10) + kernel->more_shared_bytes) return INVALID_VALUE;
  long words[MOST_ARGUMENTS];
  const long bytes = sizeof(long) * kernel->read_arguments(arguments, words);
  long* kept = (long*)memcpy(malloc(bytes), words, bytes);
  Launch* launch = make(Launch{kernel, kept, (int)config->grid[0], (int)config->block[0], (int)config->shared_bytes});
  (graph->last ? graph->last->next : graph->first) = launch;
  return graph->last = launch, SUCCESS;
}
int cuGraphInstantiateWithParams(Graph** executable, Graph* graph, void*) { return *executable = graph, SUCCESS; }
int cuUserObjectCreate(void** object, void* data, ...) { return *object = data, SUCCESS; }
int cuUserObjectRelease(void*, unsigned) { return SUCCESS; }
int cuGraphRetainUserObject(Graph*, void*, unsigned, unsigned) { return SUCCESS; }
int cuGraphReleaseUserObject(Graph*, void*, unsigned) { return SUCCESS; }
int cuGraphDestroy(Graph*) { return SUCCESS; }
int cuGraphExecDestroy(Graph*) { return SUCCESS; }
int cuGraphLaunch(Graph* graph, Stream*) {
  int status = current ? launch_error : INVALID_CONTEXT;
  pthread_mutex_lock(&running);
  for (Launch* each = graph->first; each && !status; each = each->next)
    if (run_grid(each->kernel->enter, each->words, each->blocks, each->threads, each->shared_bytes)) status = LAUNCH_FAILED;
  pthread_mutex_unlock(&running);
  return status;
}
}
