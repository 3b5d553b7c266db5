/* Runs a model on the GPU from C, through TFLite's C API and the plug-in library.
 *
 *   cc plugin_host.c -I TENSORFLOW_SOURCE -L FOLDER -ltensorflowlite_c -ldl -o plugin_host
 *   ./plugin_host "$(cl-delegate plugin)" model.tflite
 */
#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

#include "tensorflow/lite/c/c_api.h"

static void report(const char* message) { fprintf(stderr, "%s\n", message); }

int main(int count, char** arguments) {
  void* library = count == 3 ? dlopen(arguments[1], RTLD_NOW) : NULL;
  TfLiteModel* model = library ? TfLiteModelCreateFromFile(arguments[2]) : NULL;
  if (!model) {
    fprintf(stderr, "usage: %s PLUGIN_LIBRARY MODEL\n", arguments[0]);
    return 2;
  }
  TfLiteDelegate* (*create)(char**, char**, size_t, void (*)(const char*)) =
      dlsym(library, "tflite_plugin_create_delegate");
  void (*destroy)(TfLiteDelegate*) = dlsym(library, "tflite_plugin_destroy_delegate");
  char *keys[] = {"precision"}, *values[] = {"f32"};
  TfLiteDelegate* delegate = create(keys, values, 1, report);
  if (!delegate) return 1;

  TfLiteInterpreterOptions* options = TfLiteInterpreterOptionsCreate();
  TfLiteInterpreterOptionsAddDelegate(options, delegate);
  TfLiteInterpreter* interpreter = TfLiteInterpreterCreate(model, options);
  if (!interpreter || TfLiteInterpreterAllocateTensors(interpreter) != kTfLiteOk) return 1;
  TfLiteTensor* input = TfLiteInterpreterGetInputTensor(interpreter, 0);
  memset(TfLiteTensorData(input), 0, TfLiteTensorByteSize(input));
  if (TfLiteInterpreterInvoke(interpreter) != kTfLiteOk) return 1;
  const TfLiteTensor* output = TfLiteInterpreterGetOutputTensor(interpreter, 0);
  if (TfLiteTensorType(output) == kTfLiteFloat32) {
    printf("The first result is %g.\n", *(const float*)TfLiteTensorData(output));
  }

  TfLiteInterpreterDelete(interpreter); /* Before its delegate. */
  TfLiteInterpreterOptionsDelete(options);
  TfLiteModelDelete(model);
  destroy(delegate);
  return 0;
}
