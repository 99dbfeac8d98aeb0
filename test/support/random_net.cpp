#include "support/random_net.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <vector>

#include "base/random.hpp"

namespace learner::testing {
namespace {

class NetMaker {
 public:
  explicit NetMaker(unsigned seed) : random_(seed) {}

  std::string make() {
    using Growth = void (NetMaker::*)();
    constexpr std::array<Growth, 11> kGrowths{
        &NetMaker::convolve, &NetMaker::convolve, &NetMaker::convolve, &NetMaker::deconvolve,
        &NetMaker::pool,     &NetMaker::combine,  &NetMaker::combine,  &NetMaker::join,
        &NetMaker::slice,    &NetMaker::activate, &NetMaker::normalise};
    convolve();
    for (int left = 3 + below(6); left > 0; --left) (this->*kGrowths[below(kGrowths.size())])();
    // Each branch gets a loss, so that each layer gets a gradient.
    for (const Image& image : images_) {
      if (!image.is_read) add_loss(image);
    }
    return text_;
  }

 private:
  struct Image {
    std::string name;
    int channels, side;
    bool is_read = false;
  };

  int below(std::size_t limit) { return static_cast<int>(random_.below(draws_++, limit)); }
  bool sometimes() { return below(2) == 0; }
  template <class Value>
  Value one_of(std::initializer_list<Value> values) {
    return values.begin()[below(values.size())];
  }

  // Mostly one of the latest, so that nets grow deep.
  Image read_image() {
    Image& image = images_[images_.size() - 1 - below(std::min<std::size_t>(images_.size(), 3))];
    image.is_read = true;
    return image;
  }

  // Gives the layer's name, which is its top unless it works in place.
  std::string add(const std::string& type, const std::vector<std::string>& bottoms,
                  const std::string& settings = "", bool in_place = false) {
    std::string name = fmt::format("layer{}", layers_++);
    text_ +=
        fmt::format("layer {{ name: '{}' type: '{}' bottom: '{}' top: '{}' {} }}\n", name, type,
                    fmt::join(bottoms, "' bottom: '"), in_place ? bottoms[0] : name, settings);
    return name;
  }

  // Keeps a new top, after some of the layers that usually follow one.
  void finish(const Image& image) {
    if (sometimes()) {
      add("BatchNorm", {image.name}, "", true);
      if (sometimes()) add("Scale", {image.name}, "scale_param { bias_term: true }", true);
    }
    if (below(3) > 0) add("ReLU", {image.name}, "", true);
    if (below(6) == 0) add("Dropout", {image.name}, "dropout_param { dropout_ratio: 0.2 }", true);
    images_.push_back(image);
  }

  Image convolution(const Image& from, int channels) {
    const int kernel = one_of({1, 3});
    const int dilation = one_of({1, 1, 2});
    const int group = from.channels % 2 == 0 && channels % 2 == 0 ? one_of({1, 1, 2}) : 1;
    const bool has_bias = sometimes();
    const char* rate = one_of({"", "", "param { lr_mult: 2 }", "param { lr_mult: 0 }"});
    return {
        add("Convolution", {from.name},
            fmt::format("{} convolution_param {{ num_output: {} kernel_size: {} pad: {} "
                        "dilation: {} group: {} bias_term: {} weight_filler {{ type: 'xavier' "
                        "}} bias_filler {{ type: 'uniform' max: 0.2 }} }}",
                        rate, channels, kernel, kernel / 2 * dilation, dilation, group, has_bias)),
        channels, from.side};
  }

  void convolve() {
    const Image from = read_image();
    finish(convolution(from, one_of({4, 5, 8})));
  }

  void deconvolve() {
    const Image from = read_image();
    const int stride = from.side < 4 ? 2 : 1;
    finish({add("Deconvolution", {from.name},
                fmt::format("convolution_param {{ num_output: 4 kernel_size: 2 stride: {} "
                            "weight_filler {{ type: 'xavier' }} }}",
                            stride)),
            4, (from.side - 1) * stride + 2});
  }

  void pool() {
    const Image from = read_image();
    const int stride = from.side > 4 && from.side % 2 == 0 ? 2 : 1;
    const char* window = stride == 2 ? "kernel_size: 2 stride: 2" : "kernel_size: 3 pad: 1";
    const std::string settings =
        fmt::format("pooling_param {{ pool: {} {} }}", one_of({"MAX", "AVE"}), window);
    images_.push_back({add("Pooling", {from.name}, settings), from.channels, from.side / stride});
  }

  void combine() {
    const Image from = read_image();
    const Image branch = convolution(from, from.channels);
    if (sometimes()) add("BatchNorm", {branch.name}, "", true);
    const char* settings = one_of(
        {"", "", "eltwise_param { coeff: 1 coeff: -0.5 }", "eltwise_param { operation: PROD }"});
    finish({add("Eltwise", {from.name, branch.name}, settings), from.channels, from.side});
  }

  void join() {
    const Image from = read_image();
    finish(convolution(from, one_of({3, 8})));
    images_.back().is_read = true;
    const Image branch = images_.back();
    images_.push_back(
        {add("Concat", {branch.name, from.name}), from.channels + branch.channels, from.side});
  }

  void slice() {
    const Image from = read_image();
    if (from.channels < 2) return finish(convolution(from, 4));
    const int first = 1 + below(from.channels - 1);
    const std::string rest = fmt::format("rest{}", layers_);
    images_.push_back({add("Slice", {from.name},
                           fmt::format("top: '{}' slice_param {{ slice_point: {} }}", rest, first)),
                       first, from.side});
    images_.push_back({rest, from.channels - first, from.side});
  }

  void activate() {
    const Image from = read_image();
    const char* type = one_of({"PReLU", "ELU", "TanH", "Sigmoid", "Swish", "BNLL", "Bias"});
    images_.push_back({add(type, {from.name}), from.channels, from.side});
  }

  void normalise() {
    const Image from = read_image();
    images_.push_back({add(one_of({"LRN", "Softmax"}), {from.name}), from.channels, from.side});
  }

  void add_loss(const Image& image) {
    const std::string scores =
        add("InnerProduct", {image.name},
            "inner_product_param { num_output: 5 weight_filler { type: 'xavier' } }");
    const char* type = one_of({"SoftmaxWithLoss", "SoftmaxWithLoss", "HingeLoss"});
    add(type, {scores, "label"}, one_of({"", "loss_weight: 0.3"}));
  }

  const Random random_;
  std::uint64_t draws_ = 0;
  int layers_ = 0;
  std::vector<Image> images_{{"data", 3, 6}};
  std::string text_ =
      "layer { name: 'data' type: 'Data' top: 'data' top: 'label' data_param { source: 'db' "
      "batch_size: 6 } transform_param { crop_size: 6 mirror: true scale: 0.01 mean_value: 128 } "
      "}\n";
};

}  // namespace

std::string random_net(unsigned seed) { return NetMaker(seed).make(); }

}  // namespace learner::testing
