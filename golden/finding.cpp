#include "golden/finding.h"

#include "base/error.h"

namespace milrun::golden {

bool Finding::has(std::string_view fact) const { return std::ranges::count(facts, fact, &Fact::name) > 0; }

const Fact& Finding::find(std::string_view fact) const {
  const auto found = std::ranges::find(facts, fact, &Fact::name);
  if (found == facts.end()) throw std::logic_error(str("a finding lacks the fact '", fact, "'"));
  return *found;
}

void Finding::set(Fact fact) {
  std::erase_if(facts, [&](const Fact& other) { return other.name == fact.name; });
  facts.push_back(std::move(fact));
}

Finding Finding::with(const Facts& more) const {
  Finding extended = *this;
  for (const Fact& fact : more) extended.set(fact);
  return extended;
}

}  // namespace milrun::golden
