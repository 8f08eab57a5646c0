// A run that release 0.1 saved in format 1, with every kind of entry. Every later release must restore it.
//
//   format_1 check RUN     on any number of ranks but 2
//   format_1 write RUN     on 2 ranks: how run_1/ was made. It is never made again.

#include <bit>
#include <cmath>
#include <limits>
#include <list>

#include "check.hpp"

namespace mc = meshckpt;

namespace {

constexpr std::int64_t step = 42;
constexpr double infinity = std::numeric_limits<double>::infinity();

struct Stored {
  std::string name;
  mc::DType dtype;
  mc::Shape shape;
};

std::vector<Stored> stored_tensors() {
  std::vector<Stored> tensors = {
      {"blocks", mc::DType::int32, {40, 32}}, {"frozen", mc::DType::float32, {8, 4}},
      {"stage", mc::DType::int8, {6, 900}},   {"scalar", mc::DType::float64, {}},
      {"empty", mc::DType::float32, {0, 8}},
  };
  for (const char* name : {"a", "a/b", "a//b", "..", "%", "/ünï/códe"})
    tensors.push_back({name, mc::DType::uint8, {3}});
  for (const std::string name :
       {"bool",      "int8",          "int16",       "int32",           "int64",           "uint8",
        "uint16",    "uint32",        "uint64",      "float16",         "bfloat16",        "float32",
        "float64",   "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz", "float8_e8m0fnu",
        "complex64", "complex128"}) {
    tensors.push_back({"dtypes/" + name, mc::parse_dtype(name).value(), {5, 3}});
  }
  return tensors;
}

mc::Layout rows_of(const Stored& tensor) {
  return mc::Layout::parse(tensor.shape.empty() ? "" : "x");
}

/// The bytes of some whole rows, which depend on the tensor's name and on their place in it.
mc::Bytes bytes_of(const Stored& tensor, const mc::Box& rows) {
  const std::size_t width = mc::size_of(tensor.dtype);
  const std::size_t first =
      rows.empty() || rows.start.empty() ? 0 : rows.start[0] * rows.size() / rows.shape[0] * width;
  const std::size_t mask = tensor.dtype == mc::DType::boolean ? 1 : 255;
  mc::Bytes bytes(rows.size() * width);
  for (std::size_t at = 0; at < bytes.size(); ++at) {
    bytes[at] = static_cast<std::byte>(((first + at) * 37 % 251 + tensor.name.size()) & mask);
  }
  return bytes;
}

mc::Value tree() {
  const mc::Value numbers = mc::Value::list({0, -256, mc::Value::integer("-340282366920938463463374607431768211456"),
                                             -0.0, infinity, std::bit_cast<double>(0x7ff8000000000123ULL)});
  const mc::Value others =
      mc::Value::tuple({mc::Value(), true, false, "text", mc::Bytes{std::byte{0}, std::byte{255}}});
  return mc::Value::map({{"numbers", numbers}, {7, others}, {"none", mc::Value::map({})}});
}

mc::TableStacking stacking() {
  return mc::TableStacking::pack(2, {{.name = "one", .rows = 3, .columns = 1, .rotation = 1}});
}

/// All that is not in `stored_tensors`.
struct Others {
  std::vector<float> narrowed = std::vector<float>(2);
  std::vector<std::int32_t> stack = std::vector<std::int32_t>(4);
  std::int64_t integer = 0;
  double real = 0;
  bool flag = false;
  std::string text = {};
  mc::Value value = {};

  bool operator==(const Others&) const = default;

  void add_to(mc::State& state) {
    state.add("narrowed", mc::Tensor::sharded(narrowed, {2}, {}).stored_as(mc::DType::bfloat16).annotated("unit", "m"));
    state.add("stack", stacking().annotate(mc::Tensor::sharded(stack, {4, 1}, {})));
    state.add("integer", &integer).add("real", &real).add("flag", &flag).add("text", &text).add("tree", &value);
  }
};

Others saved_others() {
  return {{1.5F, -3.0F}, {11, 0, 10, 12}, std::numeric_limits<std::int64_t>::min(), 0.1, true, "naïve", tree()};
}

void write(const mc::Mesh& mesh, const std::filesystem::path& run) {
  mc::State state(mesh);
  std::list<mc::Bytes> memory;
  for (const Stored& stored : stored_tensors()) {
    const bool is_on_one_rank = stored.name == "stage";
    if (is_on_one_rank && mesh.rank() != 1) continue;
    const mc::Layout layout = is_on_one_rank ? mc::Layout() : rows_of(stored);
    memory.push_back(bytes_of(stored, mesh.local_box(stored.shape, layout)));
    const mc::Tensor tensor = mc::Tensor::sharded(stored.dtype, memory.back(), stored.shape, layout);
    state.add(stored.name, stored.name == "frozen" ? tensor.frozen() : tensor);
  }
  Others others = saved_others();
  others.add_to(state);
  Counter generator(100 + mesh.rank());
  Counter feed(200 + mesh.rank());
  state.add_per_rank("generator", generator).add_feed("input", mesh.rank() * 5, feed);
  mc::save(run / "step_00000042", state,
           {.step = step,
            .metrics = {{"loss", 2.5}, {"norm", infinity}, {"odd", std::nan("")}},
            .attributes = {{"commit", "4f1c"}},
            .storage = {.block_bytes = 1024}});
}

void check_entries(const mc::Mesh& mesh, mc::Checkpointer& run) {
  mc::State state(mesh);
  std::map<std::string, mc::Bytes> memory;
  for (const Stored& stored : stored_tensors()) {
    const std::size_t bytes = bytes_of(stored, mesh.local_box(stored.shape, rows_of(stored))).size();
    memory[stored.name].assign(bytes, std::byte{0xA5});
    state.add(stored.name, mc::Tensor::sharded(stored.dtype, memory[stored.name], stored.shape, rows_of(stored)));
  }
  Others others;
  others.add_to(state);
  Counter generator;
  Counter first_feed;
  Counter second_feed;
  state.add_per_rank("generator", generator).add_feed("input", 0, first_feed).add_feed("input", 5, second_feed);

  CHECK(run.restore(state, {.per_rank = mc::OnResize::read_all}) == step);
  for (const Stored& stored : stored_tensors()) {
    CHECK(memory[stored.name] == bytes_of(stored, mesh.local_box(stored.shape, rows_of(stored))));
  }
  CHECK(others == saved_others());
  CHECK(generator.count == 201 && first_feed.count == 200 && second_feed.count == 201);
}

void check_metadata(const mc::Reader& reader) {
  const mc::Metadata& metadata = reader.metadata();
  CHECK(metadata.format_version == 1 && metadata.step == step && metadata.ranks == 2);
  CHECK(metadata.time > std::chrono::sys_days(std::chrono::year(2020) / 1 / 1));
  CHECK(metadata.metrics.at("loss") == 2.5 && metadata.metrics.at("norm") == infinity);
  CHECK(std::isnan(metadata.metrics.at("odd")));
  CHECK(metadata.attributes == mc::Attributes{{"commit", "4f1c"}});
  const mc::TensorInfo& narrowed = reader.tensor("narrowed");
  CHECK(narrowed.dtype == mc::DType::bfloat16 && narrowed.original_dtype == mc::DType::float32);
  CHECK(narrowed.annotations == mc::Attributes{{"unit", "m"}});
  CHECK(mc::TableStacking::of(reader.tensor("stack")) == stacking());
}

}  // namespace

int main(int argc, char** argv) {
  MPI_Init(&argc, &argv);
  CHECK(argc == 3);
  const mc::Mesh mesh(MPI_COMM_WORLD, {{"x", -1}});
  if (std::string_view(argv[1]) == "write") {
    write(mesh, argv[2]);
  } else {
    mc::Checkpointer run(mesh, {.dir = argv[2], .read_only = true});
    check_entries(mesh, run);
    check_metadata(mc::Reader(run.path(step)));
  }
  MPI_Finalize();
}
