#include "train/selftest/reference.hpp"
#include "backend/cpu/cpu_device.hpp"
#include "caffe/layers/layer.hpp"
#include "compiler/ops/convolution.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"
#include "support/test_device.hpp"
#include "train/selftest/selftest.hpp"

namespace learner::testing {
namespace {

std::set<std::type_index> check_all_cases(Device& device) {
  const double tolerance = selftest::tolerance(device.target().precision);
  std::set<std::type_index> ops_run;
  for (const selftest::Check& tested : selftest::all_checks()) {
    CAPTURE(device.description(), tested.name);
    selftest::Errors errors = tested.run(world(), device);
    CHECK(errors.forward < tolerance);
    CHECK(errors.gradient < tolerance);
    CHECK(errors.update < tolerance);
    ops_run.merge(errors.ops_run);
  }
  return ops_run;
}

TEST_CASE("every op matches the reference and its finite differences", "[ops][ranks]") {
  TestDevice device(world(), 1);
  const std::set<std::type_index> ops_run = check_all_cases(device);
  std::vector<std::type_index> all = cpu::functor_table(cpu::InstructionSet::baseline).op_types();
  all.insert(all.end(), {typeid(ops::Convolution), typeid(ops::MatMul)});
  for (const std::type_index& op : all) {
    CAPTURE(op.name());
    CHECK(ops_run.contains(op));
  }
}

TEST_CASE("so does each instruction set that this processor has", "[ops]") {
  const int widest = static_cast<int>(cpu::best_instruction_set());
  const auto instructions = static_cast<cpu::InstructionSet>(GENERATE_COPY(range(0, widest + 1)));
  check_all_cases(*cpu::make_device(
      world(), 2,
      {GENERATE(Precision::fp32, Precision::bf16), instructions, cpu::Bf16Arithmetic::via_fp32}));
}

TEST_CASE("every layer type has a reference and a case", "[ops]") {
  std::string text = "type: 'Parameter'";  // The inputs of all cases.
  for (const selftest::Case& tested : selftest::cases()) {
    for (const std::string& layer : tested.layers) text += layer;
  }
  std::map<SourceType::Content, bool> covered;
  for (const std::string& name : layer_type_names()) {
    CAPTURE(name);
    const LayerType& type = layer_type(name);
    const bool has_case = text.find("type: '" + name + "'") != std::string::npos;
    // The host computes metrics on any device. test_metrics.py compares them with other programs.
    // test/python has the tests of the layers that run on the host.
    if (type.role == Role::metric || type.make_host != nullptr) continue;
    if (type.source) {  // Sources with the same kind of content emit the same ops.
      covered[type.source->content] |= has_case;
    } else {
      CHECK(selftest::reference_layers().contains(name));
      CHECK(has_case);
    }
  }
  for (const auto& content : covered) CHECK(content.second);
}

// Spoils the first value that one kind of op writes.
class FaultyDevice : public TestDevice {
 public:
  explicit FaultyDevice(std::string op) : TestDevice(world(), 1), op_(std::move(op)) {}

 protected:
  Work work_for(const Op& op, const Arguments& arguments) override {
    return [work = TestDevice::work_for(op, arguments), is_faulty = op.traits().name == op_,
            first = arguments.out(0)] {
      work();
      if (is_faulty) *first += 0.05F;
    };
  }

 private:
  std::string op_;
};

TEST_CASE("the check notices a small fault in any part of a step", "[ops]") {
  const selftest::Case tested{"", {{1, 3}}, {"type: 'Softmax' bottom: 'a' top: 'y'"}};
  const auto errors_with = [&](const std::string& op) {
    FaultyDevice device(op);
    return selftest::check_case(tested, world(), device);
  };
  CHECK(errors_with("none").worst() < selftest::tolerance(Precision::fp32));
  CHECK(errors_with("Softmax").forward > selftest::tolerance(Precision::fp32));
  CHECK(errors_with("SoftmaxGradient").gradient > selftest::tolerance(Precision::fp32));
  CHECK(errors_with("SgdUpdate").update > selftest::tolerance(Precision::fp32));
}

}  // namespace
}  // namespace learner::testing
