// Evaluates expressions of built-in functions, each into a row of `results`.
// `a` lies between -4 and 4, `p` between 0.1 and 4, `i` and `j` are any ints, and `k` is small.

#define RESULT(row, expression) results[(row) * ITEMS + id] = as_int4(expression)

__kernel void probe(const __global int4* given, __global int4* results, __global int4* spare) {
  const int id = get_global_id(0);
  const float4 a = as_float4(given[id]), p = as_float4(given[ITEMS + id]);
  const int4 i = given[2 * ITEMS + id], j = given[3 * ITEMS + id], k = given[4 * ITEMS + id];
  const __global half* halves = (const __global half*)(given + 3 * ITEMS + id);  // `j` again.
  // It starts as `k`. Each expression that writes to memory has a row of its own.
#define OWN(row, type) ((__global type*)(spare + (row) * ITEMS + id))
  EXPRESSIONS
}
