// The type in which an input loader gives a slice. For HALF_PRODUCTS it is the bits of four halves,
// so that a tensor that is stored in half reaches the matrix unit without a conversion. With
// PAIRED_READS, a loader gives slices k and k + 1 together, for an even k.

#if PAIRED_READS
#define INPUT_SLICE uint4
#elif HALF_PRODUCTS
#define INPUT_SLICE uint2
#define AS_INPUT(slice) pack_half4(slice)
#else
#define INPUT_SLICE args.src::type
#define AS_INPUT(slice) (slice)
#endif
