// Stores slice s of one token's head in a cache of [head][position][channel], or, with `columns`,
// in one of [head][channel][position]. `store(value, index)` stores one element.

#define STORE_HEAD_SLICE(store, columns, slice, head, position, s)                            \
  const int step = (columns) ? args.length : 1;                                               \
  const int place = (head) * args.length * 4 * HEAD_SLICES + 4 * (s) * step +                 \
                    (position) * ((columns) ? 1 : 4 * HEAD_SLICES);                           \
  _Pragma("unroll") for (int c = 0; c < 4; ++c) store(lane_float(slice, c), place + c * step)
