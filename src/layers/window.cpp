#include "layers/window.hpp"

#include "layers/layer.hpp"

namespace learner {

Shape WindowSetting::resolve(std::size_t axes) const {
  const std::string name = field.substr(field.find('.') + 1);
  const std::string stem = name.substr(0, name.find('_'));
  Shape sizes = values;
  if (height || width) {
    if (!values.empty()) Layer::fail(field, "give {0} or {1}_h and {1}_w, not both", name, stem);
    if (axes != 2) Layer::fail(field, "{0}_h and {0}_w need two spatial axes, not {1}", stem, axes);
    if (least > 0 && !(height && width)) Layer::fail(field, "give both {0}_h and {0}_w", stem);
    sizes = {height.value_or(0), width.value_or(0)};
  }
  if (sizes.empty() && !fallback) Layer::fail(field, "it needs a {}", name);
  if (sizes.size() <= 1) sizes = Shape(axes, sizes.empty() ? *fallback : sizes.front());
  if (sizes.size() != axes) {
    Layer::fail(field, "{} has {} values for {} spatial axes", name, sizes.size(), axes);
  }
  for (const Index size : sizes) {
    if (size < least || size > kMaxElements) {
      Layer::fail(field, "{} is {}; it must be from {} to {}", name, size, least, kMaxElements);
    }
  }
  return sizes;
}

}  // namespace learner
