// Saves, on 3 ranks, the checkpoints whose content test_format.py expects.

#include <deque>
#include <limits>
#include <meshckpt/meshckpt.hpp>

namespace mc = meshckpt;

namespace {

struct FixedBytes : mc::Savable {
  explicit FixedBytes(mc::Bytes content) : bytes(std::move(content)) {}
  [[nodiscard]] mc::Bytes get_state() const override { return bytes; }
  void set_state(std::span<const std::byte> state) override { bytes.assign(state.begin(), state.end()); }

  mc::Bytes bytes;
};

class Sample {
 public:
  explicit Sample(const mc::Mesh& mesh)
      : state_(mesh), own_(mc::Bytes(mesh.rank(), std::byte{'r'})), feed_(mc::Bytes{std::byte{'f'}}) {
    for (int i = 0; i <= static_cast<int>(mc::DType::complex128); ++i) {
      const auto dtype = static_cast<mc::DType>(i);
      add("dtypes/" + std::string(to_string(dtype)), dtype, {70, 90}, "x");
    }
    std::string deep = "d";
    for (int i = 0; i < 64; ++i) deep += "/d";
    for (const std::string& name :
         std::vector<std::string>{"a", "a/b", "a//b", ".", "..", "x/../y", "/lead", "trail/", "%", "50%", " ",
                                  "重み/🙂", std::string("n\0l", 3), deep}) {
      add(name, mc::DType::int16, {5}, "x");
    }
    add("scalar", mc::DType::float64, {}, "");
    add("empty", mc::DType::float32, {0, 8}, "x");
    add("stage" + std::to_string(mesh.rank()), mc::DType::int32, {300, 100}, "");

    state_.add("narrowed", mc::Tensor::sharded(floats_, {2}, {}).stored_as(mc::DType::bfloat16).annotated("k", "v"));
    state_.add("tree", &tree_).add_per_rank("rng", own_).add_feed("input", mesh.rank() / 2, feed_);
  }

  [[nodiscard]] const mc::State& state() const { return state_; }

 private:
  /// Split by rows, if at all. Byte i of the whole tensor is (7i + the name's length) mod 251, or mod 2 for bool.
  void add(const std::string& name, mc::DType dtype, const mc::Shape& shape, const char* layout) {
    const mc::Box box = state_.mesh().local_box(shape, mc::Layout::parse(layout));
    const std::size_t width = size_of(dtype);
    const std::size_t first = box.empty() || shape.empty() ? 0 : box.size() / box.shape[0] * box.start[0] * width;
    mc::Bytes& bytes = memory_.emplace_back(box.size() * width);
    for (std::size_t i = 0; i < bytes.size(); ++i) {
      bytes[i] = static_cast<std::byte>((7 * (first + i) + name.size()) % (dtype == mc::DType::boolean ? 2 : 251));
    }
    state_.add(name, mc::Tensor::sharded(dtype, bytes, shape, mc::Layout::parse(layout)));
  }

  mc::State state_;
  std::deque<mc::Bytes> memory_;
  FixedBytes own_;
  FixedBytes feed_;
  std::vector<float> floats_ = {1.5F, 3.14F};
  mc::Value tree_ =
      mc::Value::map({{"all", mc::Value::list({mc::Value(), false, true, 0, -256, 0.1, "é", mc::Bytes{std::byte{0}}})},
                      {7, mc::Value::tuple({mc::Value::integer("340282366920938463463374607431768211456")})}});
};

}  // namespace

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  MPI_Init(&argc, &argv);
  const std::filesystem::path folder = argv[1];
  const Sample sample(mc::Mesh(MPI_COMM_WORLD, {{"x", 3}}));
  for (const mc::Writer writer : {mc::Writer::collective, mc::Writer::direct}) {
    mc::save(folder / (writer == mc::Writer::collective ? "collective" : "direct"), sample.state(),
             {.writer = writer,
              .step = 100,
              .metrics = {{"loss", 2.5}, {"best", -std::numeric_limits<double>::infinity()}},
              .attributes = {{"commit", "4f1c"}},
              .storage = {.block_bytes = 4096, .transfer_bytes = 16384}});
  }
  MPI_Finalize();
}
