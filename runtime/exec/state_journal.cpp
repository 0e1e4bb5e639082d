#include "runtime/exec/state_journal.h"

#include <ranges>
#include <utility>

namespace milrun {

Tensor StateMemory::adopt(const Tensor& fresh) {
  return {fresh.dtype(), fresh.shape(), std::shared_ptr<const void>(fresh.data(), StateMemory{fresh.storage()})};
}

const StateMemory* StateMemory::of(const Datum& datum) {
  const auto* tensor = std::get_if<Tensor>(&datum);
  return tensor != nullptr ? of(*tensor) : nullptr;
}

bool StateJournal::is_lent(const Tensor& tensor) const {
  return std::ranges::any_of(loans_, [&](const Loan& loan) { return loan.covers(tensor); });
}

void StateJournal::record(const Tensor& target, const Backup& backup, const Operands& operands) {
  for (Loan& loan : loans_) {
    if (loan.covers(target)) return loan.writes.push_back(backup(operands));
  }
}

void StateJournal::undo() {
  for (Loan& loan : loans_) {
    if (loan.writes.empty()) continue;
    // An observer may have kept the state as it was after the writes.
    if (loan.state->storage().use_count() > 1) *loan.state = loan.state->clone();
    for (const Undo& undo : loan.writes | std::views::reverse) undo(loan.state->mutable_data());
    loan.writes.clear();
  }
}

}  // namespace milrun
