#include "interpreter.hpp"

#include <atomic>
#include <chrono>
#include <cstdio>
#include <thread>

namespace meshckpt::python {
namespace {

// Python ends a thread that takes the GIL during finalization, in the middle of whatever it was doing.
std::atomic<bool> closed_to_threads = false;
std::atomic<int> threads_in_python = 0;
thread_local int entries_of_this_thread = 0;

nb::object error_hook(const char* name) {
  return nb::module_::import_("meshckpt._errors").attr(name);
}

ErrorCode code_named(const std::string& name) {
  for (int i = 0; i <= static_cast<int>(ErrorCode::internal); ++i) {
    if (to_string(static_cast<ErrorCode>(i)) == name) return static_cast<ErrorCode>(i);
  }
  return ErrorCode::callback;
}

void raise_in_python(const Error& error) {
  try {
    const nb::object raised =
        error_hook("from_native")(lenient_text(to_string(error.code())), lenient_text(error.cause()),
                                  lenient_text(error.subject()), error.rank(), lenient_text(error.action()));
    PyErr_SetObject(raised.type().ptr(), raised.ptr());
  } catch (nb::python_error& failure) {
    failure.restore();
  }
}

const char* level_name(LogLevel level) {
  if (level == LogLevel::info) return "info";
  return level == LogLevel::warning ? "warning" : "error";
}

nb::dict fields_of(const LogRecord& record) {
  nb::dict fields;
  for (const auto& [name, field] : record.fields) {
    // Text is decoded as a path is, so that the path can be opened.
    const auto* text = std::get_if<std::string>(&field);
    fields[name.c_str()] = text != nullptr ? nb::steal(PyUnicode_DecodeFSDefault(text->c_str())) : nb::cast(field);
  }
  return fields;
}

}  // namespace

void translate_errors() {
  nb::register_exception_translator([](const std::exception_ptr& thrown, void* /*payload*/) {
    try {
      std::rethrow_exception(thrown);
    } catch (const Error& error) {
      raise_in_python(error);
    }
  });
}

nb::str lenient_text(std::string_view text) {
  return nb::steal<nb::str>(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

bool on_main_thread() noexcept {
  return gettid() == getpid();
}

void close_to_threads() {
  closed_to_threads = true;
  const nb::gil_scoped_release released;
  // Bounded: a daemon thread may never come out, and a forked child counts threads that it does not have.
  for (int waited = 0; threads_in_python > 0 && waited < 2000; ++waited) {
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
}

bool is_exiting() noexcept {
  return closed_to_threads;
}

InPython::InPython() noexcept {
  ++threads_in_python;
  // A thread that was let in may finish its call: `close_to_threads` waits for it.
  entered_ = entries_of_this_thread > 0 || ((!closed_to_threads || on_main_thread()) && Py_IsInitialized() != 0);
  if (!entered_) return;
  before_ = PyGILState_Ensure();
  ++entries_of_this_thread;
}

InPython::~InPython() {
  if (entered_) {
    --entries_of_this_thread;
    PyGILState_Release(before_);
  }
  --threads_in_python;
}

Error to_error(const nb::python_error& raised) {
  const nb::object fields = error_hook("to_native")(raised.value());
  return {code_named(nb::cast<std::string>(fields[0])), nb::cast<std::string>(fields[1]),
          nb::cast<std::string>(fields[2])};
}

Shared::Shared(nb::object object)
    : object_(object.release().ptr(), [](PyObject* held) {
        if (const InPython gil; gil) Py_DECREF(held);
      }) {}

LogRecordCallback python_log() {
  const Shared emit(nb::module_::import_("meshckpt._log").attr("emit"));
  return [emit](const LogRecord& record) {
    if (const InPython gil; gil) {
      emit.with([&](nb::handle it) { it(level_name(record.level), lenient_text(record.message), fields_of(record)); });
    } else if (record.level != LogLevel::info) {
      std::fprintf(stderr, "meshckpt: %s\n", record.message.c_str());
    }
  };
}

}  // namespace meshckpt::python
