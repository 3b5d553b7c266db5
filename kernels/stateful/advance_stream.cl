// Copies a random stream's state, advancing its position by `low` + 2^32 * `high` blocks.

#include "stateful/random_stream.cl"

INLINE int element(ARGS, const int index) {
  const int2 position = as_int2(position_after(PASS_ARGS, args.low, args.high));
  return index == 2 ? position.x : index == 3 ? position.y : args.stream.ReadFlat(index);
}

#include "lib/by_element.cl"
