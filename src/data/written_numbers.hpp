#pragma once

// Numbers as people and spreadsheets write them.

#include <optional>
#include <string_view>

namespace learner {

// An empty cell, or one such as "NA".
bool is_missing(std::string_view cell);

// With a digit, or a sign and a digit, as a number or a date does even if it is mistyped.
bool starts_as_number(std::string_view cell);

// What may stand between the whole part and the fraction of this number: "", "." or ",", or ".,"
// if it has a mark that could also part thousands.
std::string_view decimal_marks_of(std::string_view cell);

// It may have grouped thousands, a currency sign, a percent sign, or brackets for a minus. "True"
// is 1; "false" is 0, and so is the "$ -" of accounts.
std::optional<double> written_number(std::string_view cell, char decimal_mark);

// With either mark.
std::optional<double> any_number(std::string_view cell);

}  // namespace learner
