// Stores slice s of one token's head in a cache of [head][position][channel], or, as COLUMNS, in
// one of [head][channel][position]. `store(value, index)` stores one element.

#define STORE_HEAD_SLICE(store, columns, slice, head, position, s)                    \
  _Pragma("unroll") for (int c = 0; c < 4; ++c) {                                     \
    const int start = (head) * args.length * 4 * HEAD_SLICES, channel = 4 * (s) + c;  \
    store(lane_float(slice, c), start + ((columns) ? channel * args.length + (position) \
                                                   : (position) * 4 * HEAD_SLICES + channel)); \
  }
