#pragma once

#include <initializer_list>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace milrun {

// The choice whose `name_of` is `name`. Any other name is refused, with a list of the right ones.
template <class Choice>
Choice choice_named(std::string_view what, std::string_view name, std::initializer_list<Choice> choices) {
  std::vector<std::string_view> names;
  for (const Choice choice : choices) {
    if (names.emplace_back(name_of(choice)) == name) return choice;
  }
  throw Error(what, " must be one of ", join(names), ", not '", name, "'");
}

}  // namespace milrun
