#pragma once

#include <gtest/gtest.h>

#include "harness/errors.hpp"
#include "harness/files.hpp"
#include "harness/meshes.hpp"
#include "harness/skipping.hpp"
#include "harness/tensors.hpp"
#include "harness/world.hpp"
