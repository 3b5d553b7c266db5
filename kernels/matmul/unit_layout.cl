// Definitions for all kernels on a matrix unit. A sub-group multiplies tiles of 16 rows by 16 input
// channels (a step) by 16 output channels (a block). The unit's record in matrix_units.py defines
// the sizes and the LANE_ and ELEMENT_ macros, which say what part of a tile each lane holds.

#define UNIT_LANE MOD(LANE, SUB_GROUP_SIZE)
#define SUB_GROUP DIV(LANE, SUB_GROUP_SIZE)
#define SUB_GROUPS (GROUP_SIZE / SUB_GROUP_SIZE)

// The position of this lane's row r, input slice j and result slice j, continuing across tiles.
#define OWN_ROW(r) (LANE_ROW(UNIT_LANE) + (r) * (16 / LANE_ROWS))
#define OWN_INPUT(j) (LANE_INPUT(UNIT_LANE) + (j) * (4 / LANE_INPUTS))
#define OWN_RESULT(j) (LANE_RESULT(UNIT_LANE) + (j) * (4 / LANE_RESULTS))

// A slice of the input, as the unit takes it.
#if HALF_PRODUCTS
#define UNIT_INPUT uint2
#else
#define UNIT_INPUT args.dst::type
#endif

// A fragment is a lane's weights of one tile, as 32-bit words of bytes, halves or floats.
#if INTEGERS
#define FRAGMENT_WORDS (LANE_WEIGHTS / 4)
#define CHUNK_WORDS 2
#else
#define FRAGMENT_WORDS (LANE_WEIGHTS / (HALF_WEIGHTS ? 2 : 1))
#define CHUNK_WORDS 4
#endif
