// Turns regions of a uint8 frame into a model's input: crop, rotation, fit, bilinear resizing,
// channel order and scaling. A work item computes one pixel. This is a whole program, whose host
// side is in runtime/images/.

#define LETTERBOX 1
#define CROP 2
// In pixels. It keeps rounding from deciding about a sample that lies exactly on an edge.
#define SLACK 1e-3f

typedef struct {
  int4 box;       // The first column and row that `pixels` holds, and the last ones.
  int2 size;      // The whole frame's.
  int channels;   // 1, 3 or 4.
  int start;      // The byte at which the pixels begin.
  int gathered;   // Only some pixels are there, and `offsets` has a term for each row and column.
} Frame;

static inline float3 pixel(const __global uchar* pixels, const __global int* offsets,
                           const Frame frame, const int x, const int y) {
  const int2 at = clamp((int2)(x, y), frame.box.xy, frame.box.zw), within = at - frame.box.xy;
  const int width = frame.box.z - frame.box.x + 1;
  const int offset = frame.gathered ? offsets[at.y] + offsets[frame.size.y + at.x]
                                    : (within.y * width + within.x) * frame.channels;
  const __global uchar* p = pixels + frame.start + offset;
  const int next = frame.channels > 1;
  return (float3)((float)p[0], (float)p[next], (float)p[2 * next]);
}

static inline void store(const float value, __global ELEMENT* dst, const int index) {
#if HALF
  vstore_half_rte(value, index, dst);
#elif INTEGER
  dst[index] = ROUNDED(value);
#else
  dst[index] = value;
#endif
}

__kernel void prepare_frame(const __global uchar* pixels, const __global int* offsets,
                            const __global float* regions, __global ELEMENT* dst,
                            const int16 layout, const int2 size, const int fit, const int is_bgr,
                            const float4 fill, const float4 scale, const float4 offset) {
  const Frame frame = {layout.s0123, layout.s45, layout.s6, layout.s7, layout.s8};
  const int region_length = layout.s9, count = layout.sa;  // A length of 0 is the whole frame.
  const int item = get_global_id(0), area = size.x * size.y;
  const int b = item / area, place = item % area;
  if (b >= count) return;

  const float2 whole = convert_float2(frame.size), pixels_out = convert_float2(size);
  const __global float* region = regions + b * region_length;
  float2 centre = 0.5f * whole, extent = whole, turn = (float2)(1.0f, 0.0f);
  if (region_length >= 4) {
    centre = (float2)(region[0], region[1]);
    extent = (float2)(region[2], region[3]);
  }
  if (region_length == 5) turn = (float2)(cos(region[4]), sin(region[4]));

  float2 stride = extent / pixels_out;
  if (fit == LETTERBOX) stride = (float2)(fmax(stride.x, stride.y));
  if (fit == CROP) stride = (float2)(fmin(stride.x, stride.y));
  const float2 own = convert_float2((int2)(place % size.x, place / size.x));
  const float2 upright = (own + 0.5f - 0.5f * pixels_out) * stride;
  const float2 at = centre + (float2)(upright.x * turn.x - upright.y * turn.y,
                                      upright.x * turn.y + upright.y * turn.x);

  // A region from the device may hold anything. NaN fails these tests too.
  float3 colour = fill.xyz;
  if (all((extent > 0.0f) & (fabs(upright) <= 0.5f * extent + SLACK) & (at >= -SLACK) &
          (at <= whole + SLACK))) {
    const float2 corner = floor(at - 0.5f), part = at - 0.5f - corner;
    const int x = (int)corner.x, y = (int)corner.y;
    const float3 above = mix(pixel(pixels, offsets, frame, x, y),
                             pixel(pixels, offsets, frame, x + 1, y), part.x);
    const float3 below = mix(pixel(pixels, offsets, frame, x, y + 1),
                             pixel(pixels, offsets, frame, x + 1, y + 1), part.x);
    colour = mix(above, below, part.y);
    if (is_bgr) colour = colour.zyx;
  }
  if (CHANNELS == 1) colour.x = dot(colour, (float3)(0.299f, 0.587f, 0.114f));  // BT.601

  const float4 value = (float4)(colour, 0.0f) * scale + offset;
  const int first = PLANAR ? b * CHANNELS * area + place : item * CHANNELS;
  const int next = PLANAR ? area : 1;
  store(value.x, dst, first);
  if (CHANNELS > 1) store(value.y, dst, first + next);
  if (CHANNELS > 2) store(value.z, dst, first + 2 * next);
  if (CHANNELS > 3) store(value.w, dst, first + 3 * next);
}
