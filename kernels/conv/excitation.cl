// The second half of a squeeze-and-excite block: two small dense layers turn one vector for each
// image into factors, which the fused code applies to that image's pixels.
//
// Computing the layers is faster than passing their results between work groups, so every tile
// repeats them. Each work item then computes `iterations` times RUN slices. The weights are [input
// slice][input lane of 4][output slice] 4-vectors.

#include "matmul/epilogue.cl"
#include "matmul/multiply.cl"

// Each output slice is summed in `parts` partial sums (split-K), which are added through `shares`.
// Every work item runs every iteration: in a chain, PoCL drops the last if only some of them do.
#define DENSE_LAYER(result, channels, inputs, parts, input_k, bias_s, weights_at, finish)       \
  for (int first = 0; first < (parts) * DIV(channels + 3, 4); first += GROUP_SIZE) {            \
    const int slices = DIV(channels + 3, 4), s = MOD(first + LANE, slices);                     \
    const int part = DIV(first + LANE, slices);                                                 \
    if (part >= (parts)) continue;                                                              \
    float4 sum = part == 0 ? bias_s : (float4)(0.0f);                                           \
    _Pragma("unroll 2") for (int k = part; k < (inputs); k += (parts)) {                        \
      const float4 input = input_k;                                                             \
      float4 block[4];                                                                          \
      _Pragma("unroll") for (int lane = 0; lane < 4; ++lane) {                                  \
        const int at = (4 * k + lane) * slices + s;                                             \
        block[lane] = weights_at;                                                               \
      }                                                                                         \
      MULTIPLY_SLICE(sum, input, block);                                                        \
    }                                                                                           \
    shares[first + LANE] = sum;                                                                 \
  }                                                                                             \
  barrier(CLK_LOCAL_MEM_FENCE);                                                                 \
  for (int first = 0; first < DIV(channels + 3, 4); first += GROUP_SIZE) {                      \
    const int slices = DIV(channels + 3, 4), s = first + LANE;                                  \
    if (s >= slices) continue;                                                                  \
    float4 sum = shares[s];                                                                     \
    _Pragma("unroll 8") for (int part = 1; part < (parts); ++part)                              \
      sum += shares[part * slices + s];                                                         \
    result[s] = first_lanes_float(finish(PASS_ARGS, sum, image, s), channels - 4 * s);          \
  }                                                                                             \
  barrier(CLK_LOCAL_MEM_FENCE)

INLINE float4 finish_hidden(ARGS, float4 value, const int image, const int s) {
  args.hidden.Link(value, image, s);
  return value;
}

INLINE float4 finish_factors(ARGS, float4 value, const int image, const int s) {
  args.factors.Link(value, image, s);
  return value;
}

INLINE void compute_tile(ARGS, const int tile, __local float4* scratch) {
  const int image = DIV(tile, args.image_tiles), hidden_slices = DIV(args.hidden_channels + 3, 4);
  __local float4* hidden = scratch;
  __local float4* factors = hidden + hidden_slices;
  __local float4* shares = factors + args.dst.Slices();
  DENSE_LAYER(hidden, args.hidden_channels, args.src.Slices(), HIDDEN_PARTS,
              args.src.ReadRow(image, k), args.hidden_bias.Read(s), args.hidden_weights.Read(at),
              finish_hidden);
  DENSE_LAYER(factors, args.dst.Channels(), hidden_slices, FACTORS_PARTS, hidden[k],
              args.factors_bias.Read(s), args.factors_weights.Read(at), finish_factors);

#pragma unroll 1
  for (int n = 0; n < args.iterations; ++n) {
    const int first = (MOD(tile, args.image_tiles) * args.iterations + n) * RUN * GROUP_SIZE + LANE;
    int rows[RUN], slices[RUN];
    float4 results[RUN];
#pragma unroll
    for (int i = 0; i < RUN; ++i) {
      const int pixel = DIV(first + i * GROUP_SIZE, args.dst.Slices());
      rows[i] = pixel < args.pixels ? image * args.pixels + pixel : INT_MAX;
      slices[i] = MOD(first + i * GROUP_SIZE, args.dst.Slices());
      results[i] = factors[slices[i]];
    }
    WRITE_RESULTS(RUN, results[i], rows[i], slices[i]);
  }
}
