#pragma once

#include <map>
#include <memory>
#include <string>
#include <vector>

#include "data/source.hpp"
#include "format/net_spec.hpp"

namespace learner {

// Each conversion numbers the classes that it finds. This gives a class one number in all of a
// job's sources that have names: that of the weights, or else of the first source that has it.
class ClassMatcher {
 public:
  // If the names of the weights are `binding`, every source is tested against them.
  ClassMatcher(ClassNames of_weights, bool binding);

  // Throws if a tested source has a class that training lacks.
  std::shared_ptr<const Source> match(std::shared_ptr<const Source> source, const LayerSpec& layer);

 private:
  struct Numbering {
    ClassNames classes;
    std::string origin;
    std::string top;  // That of the labels. It is not known for the weights.
  };

  std::vector<Numbering> known_;
  std::map<std::string, std::string> nameless_;  // The sources without names, by that top.
  bool is_binding_;
  bool has_matched_ = false;
};

// The source with the numbers that `wanted` has for its classes, or else null if that lacks any.
std::shared_ptr<const Source> renumbered(std::shared_ptr<const Source> source,
                                         const ClassNames& wanted);

}  // namespace learner
