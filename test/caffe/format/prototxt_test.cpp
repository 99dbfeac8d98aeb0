#include "caffe/format/prototxt.hpp"
#include "caffe/format/blobs.hpp"
#include "support/catch.hpp"
#include "support/fixtures.hpp"

namespace learner::testing {
namespace {

using namespace std::string_literals;

TEST_CASE("a parse error has the line of the bad word", "[format]") {
  const auto [text, message] = GENERATE(table<std::string, std::string>({
      {"name: 'n'\nlayer {\n  botom: 'x'\n}",
       "net:3: LayerParameter has no field \"botom\"; did you mean \"bottom\"?"},
      {"layer {\n  pooling_parm\n\n  { } }", "net:2: LayerParameter has no field \"pooling_parm\""},
      {"layer {\n  phase: TRIAN\n\n}", "net:2: \"TRIAN\" is not a value of \"phase\""},
      {"\nname: \u201cn\u201d", "net:2: there is a non-ASCII character"},
      {"layer {\n name: 'a'\n", "net:3: "},
  }));
  CHECK_THROWS_WITH(parse_net(text, "net"), Catch::StartsWith(message));
}

TEST_CASE("a file reads the same however an editor saved it", "[format]") {
  const std::string text =
      GENERATE("\xef\xbb\xbf#\nname: 'n'"s, "# c\r\nname: 'n'\r\n"s, "# c\rname: 'n'\r"s,
               "\xff\xfen\0a\0m\0e\0:\0'\0n\0'\0"s, "\xfe\xff\0n\0a\0m\0e\0:\0'\0n\0'"s);
  const Scratch scratch;
  CHECK(read_net(scratch.write("net", text)).param.name() == "n");
}

TEST_CASE("rules choose layers by phase, level and stage", "[format]") {
  const NetFile file = parse_net(R"(state { stage: "own" }
      layer { name: "a" }
      layer { name: "b" include { phase: TEST } include { min_level: 2 max_level: 3 } }
      layer { name: "c" exclude { stage: "own" stage: "x" } }
      layer { name: "d" include { not_stage: "x" } phase: TEST })",
                                 "net");
  const auto names = [&](caffe::Phase phase, const std::string& text) {
    caffe::NetState state;
    parse_prototxt(text, "state", state);
    std::string joined;
    for (const LayerSpec& layer : select_layers(file, phase, state).layers)
      joined += layer.param.name();
    return joined;
  };
  CHECK(names(caffe::TRAIN, "") == "acd");
  CHECK(names(caffe::TEST, "") == "abcd");
  CHECK(names(caffe::TRAIN, "level: 3 stage: 'x'") == "ab");
  CHECK(names(caffe::TRAIN, "level: 4") == "acd");
}

TEST_CASE("--set replaces fields, repeated ones too, and is blamed for them", "[format]") {
  const Scratch scratch;
  const Path file =
      scratch.write("s.prototxt", "net: 'n'\nstepvalue: [1, 2]\nmax_iter: 5\niter_size: 2");
  const SolverSpec solver = read_solver(file, "stepvalue: 7 max_iter: 9");
  CHECK(std::vector(solver.param.stepvalue().begin(), solver.param.stepvalue().end()) ==
        std::vector{7});
  CHECK(solver.param.max_iter() == 9);
  CHECK(solver.param.iter_size() == 2);
  CHECK_THROWS_WITH(read_solver(file, "iter_size: 0"),
                    "--set: iter_size is 0; it must be at least 1");
}

TEST_CASE("the snapshot prefix falls back on the solver's name", "[format]") {
  const Scratch scratch;
  const Path file = scratch.write("s.prototxt", "net: 'n'");
  CHECK(snapshot_prefix(read_solver(file)) == scratch / "s");
  CHECK(snapshot_prefix(read_solver(file, "snapshot_prefix: 'out/'")) == "out/s");
  CHECK(snapshot_prefix(read_solver(file, "snapshot_prefix: 'out/x'")) == "out/x");
}

TEST_CASE("old blobs fit by four axes, and doubles win over floats", "[format]") {
  caffe::BlobProto proto;
  parse_prototxt("num: 1 channels: 1 height: 1 width: 2 data: [1, 2] double_data: [3, 4]", "blob",
                 proto);
  const Blob blob = from_proto(proto);
  CHECK(blob.values == std::vector<float>{3, 4});
  CHECK(blob.fits({2}));
  CHECK(blob.fits({1, 2}));
  CHECK_FALSE(blob.fits({2, 1}));
  proto.set_width(3);
  CHECK_THROWS_WITH(from_proto(proto), "a blob of shape 1x1x1x3 holds 2 values");
}

}  // namespace
}  // namespace learner::testing
