#pragma once

#include <filesystem>
#include <memory>
#include <string>

#include "meshckpt/mesh.hpp"

namespace meshckpt::test {

/// What the caller may conclude of an action.
enum class Outcome { succeeded, failed, unknown };

/// Something that a job does in a folder. All functions are collective.
class Scenario {
 public:
  virtual ~Scenario() = default;

  /// Fills the empty folder with what earlier work has left.
  virtual void prepare() = 0;
  virtual void act() = 0;
  /// Throws unless the folder holds what it must after `outcome`, and takes another save. A job that follows one that
  /// died calls only this.
  virtual void check(Outcome outcome) = 0;
};

/// `action` is save, overwrite, restore, step, resume or roll_back; `mode` is collective, direct or background.
[[nodiscard]] std::unique_ptr<Scenario> make_scenario(const std::string& action, const std::string& mode,
                                                      const Mesh& mesh, const std::filesystem::path& folder);

}  // namespace meshckpt::test
