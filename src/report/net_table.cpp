#include "report/net_table.hpp"

#include <fmt/format.h>

#include <set>

#include "base/text.hpp"
#include "base/unicode.hpp"

namespace learner {

std::vector<runs::LayerRow> layer_rows(const Net& net, const ParameterTable& table) {
  std::vector<runs::LayerRow> rows;
  std::set<ParameterId> counted_blobs;
  for (const Net::Layer& layer : net.layers) {
    rows.push_back({composed(layer.spec.param.name()), layer.spec.param.type(), "", 0});
    for (const ParameterId id : layer.parameters) {
      if (counted_blobs.insert(id).second)
        rows.back().parameters += element_count(table.parameters[id].shape);
    }
  }
  for (auto top = net.tops.rbegin(); top != net.tops.rend(); ++top)
    rows[top->layer].shape = to_string(top->shape);
  return rows;
}

std::vector<std::string> short_net_table(const std::vector<runs::LayerRow>& rows) {
  constexpr Index kRowsAtEachEnd = 8;
  const auto line = [](const std::string& name, const std::string& type, const std::string& top,
                       const std::string& parameters) {
    std::string text = fmt::format("  {:<20} {:<16} {:<18} {:>10}", name, type, top, parameters);
    return text.erase(text.find_last_not_of(' ') + 1);
  };
  std::vector<std::string> lines{line("layer", "type", "top", "parameters")};
  const Index hidden = std::ssize(rows) - 2 * kRowsAtEachEnd;
  Index parameters = 0;
  for (Index i = 0; i < std::ssize(rows); ++i) {
    const runs::LayerRow& row = rows[i];
    parameters += row.parameters;
    if (hidden < 2 || i < kRowsAtEachEnd || i >= kRowsAtEachEnd + hidden) {
      lines.push_back(line(printable(row.name), row.type, row.shape,
                           row.parameters > 0 ? std::to_string(row.parameters) : ""));
    } else if (i == kRowsAtEachEnd) {
      lines.push_back(fmt::format("  ... and {} more, which `learner plan` lists", hidden));
    }
  }
  lines.push_back(fmt::format("  {}, {}", counted(std::ssize(rows), "layer"),
                              counted(parameters, "parameter")));
  return lines;
}

}  // namespace learner
