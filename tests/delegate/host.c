/* A program without Python that loads a plug-in as TFLite does, and runs one NEG through it.
 *
 * It plays the runtime's part too, since no package of the tests has TFLite's C library.
 * Usage: host LIBRARY [NAME VALUE]...
 */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { FLOAT32 = 1, ARENA = 2, NEG = 59, SIZE = 40000 };

typedef struct { int size, data[1]; } List;
typedef struct {
  int type; void* data; List* dims; float scale; int zero_point, allocation; size_t bytes;
  void* rest[8];
} Tensor;
typedef struct { List *inputs, *outputs, *intermediates, *temporaries; void *user_data, *rest[5]; } Node;
typedef struct Context Context;
typedef struct {
  void* (*init)(Context*, const void*, size_t); void (*free)(Context*, void*);
  int (*prepare)(Context*, Node*); int (*invoke)(Context*, Node*); void* profiling;
  int code; const char* name; int version; void* rest[3];
} Registration;
typedef struct Delegate { void* data; int (*prepare)(Context*, struct Delegate*); } Delegate;
typedef struct { Delegate* delegate; List *nodes, *inputs, *outputs; } Partition;
struct Context {
  size_t count; void* plan; Tensor* tensors; void *impl, *resize, *report, *add, *find, *replace;
  int threads; void *get_external, *set_external, *unused[7], *preview;
};

static List first = {1, {0}}, second = {1, {1}}, shape = {1, {SIZE}};
static float input[SIZE], output[SIZE];
static Tensor tensors[] = {{FLOAT32, input, &shape, 0, 0, ARENA, sizeof input},
                           {FLOAT32, output, &shape, 0, 0, ARENA, sizeof output}};
static Node node = {&first, &second};
static Registration kernel = {.code = NEG, .version = 1};
static Partition partition = {NULL, &first, &first, &second};
static void* externals[4];

static int plan(Context* c, List** nodes) { return *nodes = &first, 0; }
static int find(Context* c, int i, Node** n, Registration** r) { return *n = &node, *r = &kernel, 0; }
static int preview(Context* c, List* l, Partition** p, int* n) { return *p = &partition, *n = 1, 0; }
static int resize(Context* c, Tensor* tensor, List* dims) { return tensor->dims = dims, 0; }
static void* get_external(Context* c, int slot) { return externals[slot]; }
static void set_external(Context* c, int slot, void* external) { externals[slot] = external; }
static int replace(Context* c, Registration theirs, List* nodes, Delegate* delegate) {
  kernel = theirs;
  node.user_data = kernel.init(c, &partition, 0);
  return 0;
}
static void report(Context* c, const char* format, ...) {
  va_list arguments;
  va_start(arguments, format);
  vprintf(format, arguments);
  va_end(arguments);
}
static void report_option(const char* message) { printf("refused: %s\n", message); }

static Context context = {2, plan, tensors, NULL, resize, report, NULL, find, replace,
                          1, get_external, set_external, {NULL}, preview};

/* Reads and writes through pointers that it keeps, as C programs do. */
static void* run(void* unused) {
  for (int turn = 1; turn <= 3; turn++) {
    input[SIZE - 1] = turn + 0.0001f;
    if (kernel.invoke(&context, &node)) exit(4);
    printf("%.4f\n", output[SIZE - 1]);
  }
  return NULL;
}

int main(int count, char** arguments) {
  void* library = dlopen(arguments[1], RTLD_LAZY | RTLD_LOCAL);
  Delegate* (*create)(char**, char**, size_t, void*) = dlsym(library, "tflite_plugin_create_delegate");
  void (*destroy)(Delegate*) = dlsym(library, "tflite_plugin_destroy_delegate");
  char *keys[8], *values[8];
  for (int i = 0; 2 * i + 3 < count; i++) keys[i] = arguments[2 * i + 2], values[i] = arguments[2 * i + 3];
  signal(SIGINT, SIG_DFL);
  Delegate* delegate = create(keys, values, count / 2 - 1, getenv("NO_CALLBACK") ? NULL : report_option);
  if (!delegate) return 2;
  if (getenv("SHIFTED")) context.tensors = (Tensor*)((char*)tensors + 8);
  if (delegate->prepare(&context, delegate) || kernel.prepare(&context, &node)) return 3;
  pthread_t thread;
  pthread_create(&thread, NULL, run, NULL);
  pthread_join(thread, NULL);
  kernel.free(&context, node.user_data);
  destroy(delegate);
  destroy(NULL);
  dlclose(library);
  return signal(SIGINT, SIG_DFL) == SIG_DFL ? 0 : 5;
}
