// References, errors and functions in Python's stable ABI, through which one wheel serves every
// Python from 3.11 on.
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <memory>
#include <tuple>

namespace fusec::python {

/// Thrown once a Python exception is set.
struct Raised {};

[[noreturn]] inline void raise(PyObject *type, const char *message) {
  PyErr_SetString(type, message);
  throw Raised();
}

/// Passes on the result of a call that returns null when it raises.
template <typename T>
T *checked(T *result) {
  if (!result)
    throw Raised();
  return result;
}

struct Release {
  void operator()(PyObject *object) const { Py_DecRef(object); }
};

/// An owned reference.
using Object = std::unique_ptr<PyObject, Release>;

inline Object own(PyObject *object) { return Object(checked(object)); }

/// `Py_BuildValue`, with an owned result.
template <typename... Values>
Object build(const char *format, Values... values) {
  return own(Py_BuildValue(format, values...));
}

template <typename... Targets>
void parse(PyObject *tuple, const char *format, Targets... targets) {
  if (!PyArg_ParseTuple(tuple, format, targets...))
    throw Raised();
}

/// Passes on the result of a conversion, whose value does not show if it raised.
template <typename T>
T converted(T result) {
  if (PyErr_Occurred())
    throw Raised();
  return result;
}

/// The tuple `(item(0), ..., item(count - 1))`.
Object tupleOf(size_t count, auto item) {
  Object tuple = own(PyTuple_New(static_cast<Py_ssize_t>(count)));
  for (size_t index = 0; index < count; ++index)
    PyTuple_SetItem(tuple.get(), static_cast<Py_ssize_t>(index), item(index).release());
  return tuple;
}

/// Runs `work` while other Python threads run.
auto unlocked(auto work) {
  std::unique_ptr<PyThreadState, decltype(&PyEval_RestoreThread)> state(PyEval_SaveThread(),
                                                                        PyEval_RestoreThread);
  return work();
}

/// A kind of C++ object that Python holds in a capsule.
template <typename T, void (*Destroy)(T *)>
struct Handle {
  const char *name;

  Object wrap(T *value) const {
    std::unique_ptr<T, decltype(Destroy)> owner(value, Destroy);
    Object capsule = own(PyCapsule_New(value, name, [](PyObject *self) {
      Destroy(static_cast<T *>(PyCapsule_GetPointer(self, PyCapsule_GetName(self))));
    }));
    std::ignore = owner.release();
    return capsule;
  }

  bool holds(PyObject *capsule) const { return PyCapsule_IsValid(capsule, name); }

  T *unwrap(PyObject *capsule) const {
    return static_cast<T *>(checked(PyCapsule_GetPointer(capsule, name)));
  }
};

/// Calls `function` as Python's `METH_FASTCALL` asks, which makes no tuple of the arguments.
template <typename... Parameters>
PyObject *invoke(Object (*function)(Parameters...), PyObject *const *arguments, Py_ssize_t count) {
  try {
    if (count != sizeof...(Parameters))
      raise(PyExc_TypeError, "the number of arguments is wrong");
    return [&]<size_t... Index>(std::index_sequence<Index...>) {
      return function(arguments[Index]...).release();
    }(std::index_sequence_for<Parameters...>());
  } catch (const Raised &) {
    return nullptr;
  } catch (const std::bad_alloc &) {
    return PyErr_NoMemory();
  }
}

template <auto Function>
PyMethodDef method(const char *name) {
  auto entry = +[](PyObject *, PyObject *const *arguments, Py_ssize_t count) {
    return invoke(Function, arguments, count);
  };
  return {name, reinterpret_cast<PyCFunction>(reinterpret_cast<void *>(entry)), METH_FASTCALL,
          nullptr};
}

} // namespace fusec::python
