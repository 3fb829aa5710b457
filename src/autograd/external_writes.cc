#include "autograd/external_writes.h"

#include "autograd/views.h"
#include "core/threads.h"
#include "device/transfer.h"
#include "dispatch/builtins.h"
#include "memory/paged_storage.h"

namespace widend {

// Of some bytes of a storage, while that has `version`.
struct Checksum {
  ByteRange range;
  index_t version, value;
};

namespace {

index_t checksum_of(ByteRange range, Context context) {
  const PauseRecording pause;
  const Array bytes = Array::adopt(const_cast<std::byte*>(range.start), {range.bytes}, DType::uint8,
                                   context, nullptr, true);
  return builtins.checksum(bytes);
}

index_t checksum_of(const Array& array) {
  return checksum_of({array.data(), array.bytes()}, array.context());
}

std::shared_ptr<Checksum> current_checksum(const Storage& storage) {
  const auto guard = lock(LockId::tape);
  const bool current = storage.checksum && storage.checksum->version == storage.version();
  return current ? storage.checksum : nullptr;
}

// Counts a write, if there has been one since memory that was already kept was lent.
void count_outside_write(const Array& array) {
  const std::shared_ptr<Checksum> known = current_checksum(array.storage());
  if (known && checksum_of(known->range, array.context()) != known->value) {
    array.storage().count_write();
  }
}

}  // namespace

void keep(Operand& operand, const Array& array) {
  operand.kept = array.detached();
  if (array.is_dense()) {
    Storage& storage = array.storage();
    count_outside_write(array);
    if (storage.loans > 0) operand.checksum = checksum_of(array);
    // Values that have a checksum of their own need none when they are lent again.
    if (!operand.checksum) storage.kept_version = storage.version();
  }
  operand.version = array.version();
}

bool is_unchanged(const Operand& operand) {
  const Array& kept = operand.kept;
  if (kept.is_dense()) count_outside_write(kept);
  return kept.version() == operand.version &&
         (!operand.checksum || *operand.checksum == checksum_of(kept));
}

Array lend(const Array& array) {
  if (array.is_read_only()) return array.detached();
  const std::byte* const data = array.data();
  Storage& storage = array.storage();
  storage.was_lent = true;
  if (storage.kept_version == storage.version() && !current_checksum(storage)) {
    const Array whole = base_of(array);
    auto checksum = std::make_shared<Checksum>(
        Checksum{{whole.data(), whole.bytes()}, storage.version(), checksum_of(whole)});
    const auto guard = lock(LockId::tape);
    storage.checksum = std::move(checksum);
  }
  PagedStorage* paged = array.size() > 0 ? PagedStorage::behind(storage) : nullptr;
  if (paged) paged->begin_loan({data, array.bytes()});
  ++storage.loans;
  ++storage.loans_ever;
  const std::shared_ptr<Storage> loan(&storage, [paged, held = array.detached()](Storage* lent) {
    --lent->loans;
    if (paged) paged->end_loan();
  });
  const index_t offset = data - storage.data;
  return Array({offset + array.bytes()}, DType::uint8, array.context(), loan)
      .view(offset, {array.bytes()})
      .reinterpreted(array.shape(), array.dtype());
}

}  // namespace widend
