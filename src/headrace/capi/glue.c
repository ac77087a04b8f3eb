/* What the library needs besides the generated code. The build defines the HEADRACE_ macros. */
#include <dlfcn.h>

static void free_sized(void* data, size_t length) { free(data); }

/* cffi calls this in place of Py_InitializeEx, which would take the environment from PATH and
   PYTHONHOME. The program keeps its own locale, signal handlers and standard streams. */
void headrace_start_python(int install_signal_handlers) {
  /* Extension modules look for Python's symbols globally, even if the program used dlopen. */
  Dl_info python;
  if (dladdr((void*)Py_IsInitialized, &python)) dlopen(python.dli_fname, RTLD_NOW | RTLD_GLOBAL);

  PyPreConfig early;
  PyPreConfig_InitIsolatedConfig(&early);
  early.utf8_mode = 1;
  PyStatus status = Py_PreInitialize(&early);

  PyConfig config;
  PyConfig_InitIsolatedConfig(&config);
  config.isolated = 0;
  config.user_site_directory = HEADRACE_USER_SITE;
  config.buffered_stdio = 0;
  if (!PyStatus_Exception(status)) {
    status = PyConfig_SetBytesString(&config, &config.program_name, HEADRACE_PYTHON);
  }
  if (!PyStatus_Exception(status)) status = Py_InitializeFromConfig(&config);
  PyConfig_Clear(&config);
  if (PyStatus_Exception(status)) Py_ExitStatusException(status);
}
