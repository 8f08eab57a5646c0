#include "bindings.hpp"
#include "interpreter.hpp"

NB_MODULE(_core, module) {
  using namespace meshckpt::python;
  // A checkpointer that is still open at exit is kept alive on purpose, until MPI_Finalize has finished its save.
  nb::set_leak_warnings(false);
  translate_errors();
  module.attr("version") = MESHCKPT_PACKAGE_VERSION;
  bind_process(module);
  bind_groups(module);
  bind_mesh(module);
  bind_values(module);
  bind_tensors(module);
  bind_state(module);
  bind_reader(module);
  bind_verify(module);
  bind_adapters(module);
  bind_engine(module);
  bind_checkpointer(module);
  bind_formats(module);
}
