// The way from jaxlib into the plugin's Python. Bare ctypes callbacks end the process when they are
// called with an exception pending, when the interpreter is shutting down, and on Ctrl-C.

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <pthread.h>
#include <unistd.h>

#include <array>
#include <utility>

namespace {

constexpr int kSlots = 160;
constexpr int kTries = 16;

PyObject* handler;  // (slot, address of the arguments, interrupted) -> error handle, or 0
unsigned long main_thread;
thread_local int depth;

// What a signal handler raised inside a call. It is raised again once jaxlib has returned.
struct {
  PyObject *type, *value, *traceback;
} postponed;

int raise_postponed(void*) {
  if (depth || !postponed.type) return 0;
  PyErr_Restore(postponed.type, postponed.value, postponed.traceback);
  postponed = {};
  return -1;
}

// Python ends a daemon thread at exit by unwinding its stack, which jaxlib's frames do not survive.
void park(void*) {
  for (;;) pause();
}

void* call_python(int slot, void* args) {
  const bool on_main = PyThread_get_thread_ident() == main_thread;
  PyGILState_STATE gil = PyGILState_Ensure();
  PyObject *type, *value, *traceback, *result = nullptr;
  PyErr_Fetch(&type, &value, &traceback);
  ++depth;
  // jaxlib aborts when most of these calls fail, so an interrupted one is made again.
  for (int tries = 0; !result && tries < kTries; ++tries) {
    const int interrupted = tries || (on_main && postponed.type);
    result = PyObject_CallFunction(handler, "iNi", slot, PyLong_FromVoidPtr(args), interrupted);
    if (result) break;
    if (!on_main) {
      PyErr_WriteUnraisable(handler);
    } else if (postponed.type) {
      PyErr_Clear();
    } else {
      PyErr_Fetch(&postponed.type, &postponed.value, &postponed.traceback);
    }
  }
  void* error = result ? PyLong_AsVoidPtr(result) : nullptr;
  Py_XDECREF(result);
  if (--depth == 0 && on_main && postponed.type) Py_AddPendingCall(raise_postponed, nullptr);
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(gil);
  return error;
}

// Built without exceptions, this needs no C++ runtime, whose unwinder may not be glibc's.
void* call(int slot, void* args) {
  void* error;
  pthread_cleanup_push(park, nullptr);
  error = call_python(slot, args);
  pthread_cleanup_pop(0);
  return error;
}

std::array<bool, kSlots> only_frees;

template <int slot>
void* entry(void* args) {
  return only_frees[slot] && !Py_IsInitialized() ? nullptr : call(slot, args);
}

using Function = void* (*)(void*);

template <int... slots>
constexpr std::array<Function, kSlots> entries(std::integer_sequence<int, slots...>) {
  return {entry<slots>...};
}

// All work is done before a call returns, so every event is ready and has succeeded.
struct EventArgs {
  size_t struct_size;
  void *extension, *event;
  union {
    bool is_ready;
    void (*callback)(void* error, void* user_arg);
  };
  void* user_arg;
};

void* succeed(void*) { return nullptr; }

void* event_is_ready(void* args) {
  static_cast<EventArgs*>(args)->is_ready = true;
  return nullptr;
}

void* event_on_ready(void* args) {
  auto* event = static_cast<EventArgs*>(args);
  event->callback(nullptr, event->user_arg);
  return nullptr;
}

PyObject* address(Function function) {
  return PyLong_FromVoidPtr(reinterpret_cast<void*>(function));
}

PyObject* connect(PyObject*, PyObject* args) {
  if (!PyArg_ParseTuple(args, "Ok", &handler, &main_thread)) return nullptr;
  Py_INCREF(handler);
  return Py_BuildValue("NNN", address(succeed), address(event_is_ready), address(event_on_ready));
}

PyObject* entry_address(PyObject*, PyObject* args) {
  static constexpr auto table = entries(std::make_integer_sequence<int, kSlots>());
  int slot, frees;
  if (!PyArg_ParseTuple(args, "ip", &slot, &frees)) return nullptr;
  if (slot < 0 || slot >= kSlots) return PyErr_Format(PyExc_IndexError, "no slot %d", slot);
  only_frees[slot] = frees;
  return address(table[slot]);
}

// Never freed, because jaxlib reads the table until the process ends.
PyObject* capsule(PyObject*, PyObject* args) {
  const char* data;
  Py_ssize_t size;
  if (!PyArg_ParseTuple(args, "y#", &data, &size)) return nullptr;
  void* table = PyMem_RawMalloc(size);
  return table ? PyCapsule_New(memcpy(table, data, size), "pjrt_c_api", nullptr) : PyErr_NoMemory();
}

PyMethodDef methods[] = {
    {"connect", connect, METH_VARARGS, nullptr},
    {"entry_address", entry_address, METH_VARARGS, nullptr},
    {"capsule", capsule, METH_VARARGS, nullptr},
    {},
};
PyModuleDef module = {PyModuleDef_HEAD_INIT, "_trampoline", nullptr, -1, methods, {}, {}, {}, {}};

}  // namespace

PyMODINIT_FUNC PyInit__trampoline() { return PyModule_Create(&module); }
