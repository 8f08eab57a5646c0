#pragma once

#include "meshckpt/version.h"

#if __cplusplus <= 201703L
#error "meshckpt's C++ API needs C++20: compile with -std=c++20, or use the C API in <meshckpt/meshckpt.h>"
#endif
