// Suggests what a misspelt name was meant to be.
#pragma once

#include <span>
#include <string>
#include <string_view>

namespace opal {

/// The one of `names`, which must not be empty, that is the fewest edits from `text`. The part of a
/// dotted name after its last dot counts as a spelling of it.
std::string nearest_name(std::string_view text, std::span<const std::string> names);

/// `text` in quotation marks, cut to a length that suits a message.
std::string quote(std::string_view text);

}  // namespace opal
