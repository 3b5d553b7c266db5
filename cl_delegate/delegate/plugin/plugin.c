/* TFLite's external-delegate interface, as an entrance to entry.py.
 *
 * In a Python program it calls the running interpreter. In any other program it starts the Python
 * that built it, which library.py names in PYTHON_LIBRARY, PYTHON_EXECUTABLE and PACKAGE_PARENT.
 * It finds Python's stable interface at run time, so building it needs no Python headers.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <locale.h>
#include <pthread.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef void Object;
typedef void (*Report)(const char*);
typedef unsigned long long Number; /* The "K" of Python's argument formats. */

#define PYTHON_FUNCTIONS(X)                                                \
  X(int, Py_IsInitialized, void)                                           \
  X(void, Py_SetProgramName, const wchar_t*)                               \
  X(void, Py_InitializeEx, int)                                            \
  X(void, Py_DecRef, Object*)                                              \
  X(void*, PyEval_SaveThread, void)                                        \
  X(int, PyGILState_Ensure, void)                                          \
  X(void, PyGILState_Release, int)                                         \
  X(void, PyErr_Clear, void)                                               \
  X(void, PyErr_Fetch, Object**, Object**, Object**)                       \
  X(void, PyErr_NormalizeException, Object**, Object**, Object**)          \
  X(Object*, PyImport_ImportModule, const char*)                           \
  X(Object*, PyObject_CallMethod, Object*, const char*, const char*, ...)  \
  X(Object*, PyObject_Str, Object*)                                        \
  X(Object*, PySys_GetObject, const char*)                                 \
  X(Object*, PyUnicode_DecodeFSDefault, const char*)                       \
  X(Object*, PyUnicode_AsEncodedString, Object*, const char*, const char*) \
  X(char*, PyBytes_AsString, Object*)                                      \
  X(void*, PyLong_AsVoidPtr, Object*)

#define DECLARE(result, name, ...) static result (*name)(__VA_ARGS__);
PYTHON_FUNCTIONS(DECLARE)

/* Marks the library as this package's. */
const int cl_delegate_plugin_version = 1;

static const char ENTRY[] = "cl_delegate.delegate.plugin.entry";
static pthread_once_t once = PTHREAD_ONCE_INIT;
static char start_failure[1024];

static void start_python(void* python) {
  /* A service often has no locale, and Python would then take its paths for ASCII. */
  int* utf8_mode = dlsym(python, "Py_UTF8Mode");
  if (utf8_mode) *utf8_mode = 1;
  char* locale = strdup(setlocale(LC_CTYPE, NULL));
  Py_SetProgramName(PYTHON_EXECUTABLE);
  Py_InitializeEx(0);
  setlocale(LC_CTYPE, locale);
  free(locale);
  /* The first import of this module takes over Ctrl-C, which must stay the host's. */
  struct sigaction interrupt;
  sigaction(SIGINT, NULL, &interrupt);
  Py_DecRef(PyImport_ImportModule("signal"));
  sigaction(SIGINT, &interrupt, NULL);
  Object* parent = PyUnicode_DecodeFSDefault(PACKAGE_PARENT);
  Py_DecRef(PyObject_CallMethod(PySys_GetObject("path"), "append", "N", parent));
  PyErr_Clear();
  PyEval_SaveThread(); /* Any thread may call the delegate. */
}

static void find_python(void) {
  void* python = RTLD_DEFAULT;
  /* Extension modules expect Python's symbols to be global. */
  if (!dlsym(python, "Py_IsInitialized") &&
      !(python = dlopen(PYTHON_LIBRARY, RTLD_NOW | RTLD_GLOBAL))) {
    snprintf(start_failure, sizeof start_failure,
             "a program that is not Python needs Python's shared library (%s). Install it, on "
             "Debian and Ubuntu with `apt install libpython3-dev`.",
             dlerror());
    return;
  }
#define FIND(result, name, ...)                                               \
  if (!(*(void**)&name = dlsym(python, #name))) {                             \
    snprintf(start_failure, sizeof start_failure, "this Python lacks " #name); \
    return;                                                                   \
  }
  PYTHON_FUNCTIONS(FIND)
  if (!Py_IsInitialized()) start_python(python);
}

/* TFLite's own loader passes no callback. */
static void fail(Report report, const char* cause) {
  char message[4096];
  snprintf(message, sizeof message, "cl-delegate: %s", cause);
  if (report) {
    report(message);
  } else {
    fprintf(stderr, "%s\n", message);
  }
}

static void fail_with_exception(Report report) {
  Object *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  Object* text = PyObject_Str(value);
  Object* bytes = text ? PyUnicode_AsEncodedString(text, "utf-8", "replace") : NULL;
  PyErr_Clear();
  const char* cause = bytes ? PyBytes_AsString(bytes) : "";
  fail(report, *cause ? cause : "it was interrupted");
  Object* used[] = {type, value, traceback, text, bytes};
  for (size_t i = 0; i < sizeof used / sizeof *used; i++) Py_DecRef(used[i]);
}

void* tflite_plugin_create_delegate(char** keys, char** values, size_t count, Report report) {
  pthread_once(&once, find_python);
  if (*start_failure) {
    fail(report, start_failure);
    return NULL;
  }
  int state = PyGILState_Ensure();
  Object* entry = PyImport_ImportModule(ENTRY);
  Object* address = entry ? PyObject_CallMethod(entry, "create", "KKK", (Number)(uintptr_t)keys,
                                                (Number)(uintptr_t)values, (Number)count)
                          : NULL;
  void* delegate = address ? PyLong_AsVoidPtr(address) : NULL;
  if (!address) fail_with_exception(report);
  Py_DecRef(address);
  Py_DecRef(entry);
  PyGILState_Release(state);
  return delegate;
}

void tflite_plugin_destroy_delegate(void* delegate) {
  /* A Python program may drop its delegate while it ends, when nothing can be imported. */
  if (!delegate || !Py_IsInitialized()) return;
  int state = PyGILState_Ensure();
  Object* entry = PyImport_ImportModule(ENTRY);
  if (entry) Py_DecRef(PyObject_CallMethod(entry, "destroy", "K", (Number)(uintptr_t)delegate));
  PyErr_Clear();
  Py_DecRef(entry);
  PyGILState_Release(state);
}
