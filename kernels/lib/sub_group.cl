// Shuffles of floats between the work items of a sub-group, which has at least SHUFFLE_WIDTH of
// them. Every work item of the group must take part.
//
// EXCHANGE sets `result` to the value of the lane whose number differs by `mask`. FROM_TEAM sets it
// to that of one member of the lane's team, which is `team` neighbouring lanes. `space` is a float
// of local memory for each work item, which only the emulation uses.

#if PTX_SHUFFLES
#define EXCHANGE(result, value, mask, space) \
  __asm__ volatile("shfl.sync.bfly.b32 %0, %1, %2, 31, -1;" : "=f"(result) : "f"(value), "r"(mask))
#define FROM_TEAM(result, value, team, member, space)       \
  __asm__ volatile("shfl.sync.idx.b32 %0, %1, %2, 31, -1;" \
                   : "=f"(result) : "f"(value), "r"((LANE & 31 & -(team)) | (member)))
#elif INTEL_SHUFFLES
#define EXCHANGE(result, value, mask, space) \
  result = intel_sub_group_shuffle_xor(value, (uint)(mask))
// The width is exact, so a team that fills it gets the cheaper broadcast.
#define FROM_TEAM(result, value, team, member, space) \
  result = intel_sub_group_shuffle(value, (uint)((LANE & (SHUFFLE_WIDTH - (team))) | (member)))
#elif KHR_SHUFFLES
#ifdef cl_qcom_reqd_sub_group_size
#pragma OPENCL EXTENSION cl_qcom_reqd_sub_group_size : enable
#endif
#define EXCHANGE(result, value, mask, space) result = sub_group_shuffle_xor(value, (uint)(mask))
#define FROM_TEAM(result, value, team, member, space) \
  result = sub_group_shuffle(value, (get_sub_group_local_id() & -(team)) | (member))
#else
#if AMD_SHUFFLES
#define FROM_LANE(result, value, lane, space) \
  result = as_float(__builtin_amdgcn_ds_bpermute(4 * MOD(lane, SHUFFLE_WIDTH), as_int(value)))
#else  // As on hardware, no lane can reach beyond its own sub-group.
#define FROM_LANE(result, value, lane, space)                              \
  do {                                                                     \
    (space)[LANE] = (value);                                               \
    barrier(CLK_LOCAL_MEM_FENCE);                                          \
    result = (space)[(LANE & -SHUFFLE_WIDTH) + MOD(lane, SHUFFLE_WIDTH)];  \
    barrier(CLK_LOCAL_MEM_FENCE);                                          \
  } while (0)
#endif
#define EXCHANGE(result, value, mask, space) FROM_LANE(result, value, LANE ^ (mask), space)
#define FROM_TEAM(result, value, team, member, space) \
  FROM_LANE(result, value, (LANE & -(team)) | (member), space)
#endif

#define SHUFFLE_SPACE ((__local float*)scratch + SHUFFLE_OFFSET)
#define EXCHANGE4(result, value, mask)                     \
  do {                                                     \
    float x, y, z, w;                                      \
    EXCHANGE(x, (value).x, mask, SHUFFLE_SPACE);           \
    EXCHANGE(y, (value).y, mask, SHUFFLE_SPACE);           \
    EXCHANGE(z, (value).z, mask, SHUFFLE_SPACE);           \
    EXCHANGE(w, (value).w, mask, SHUFFLE_SPACE);           \
    result = (float4)(x, y, z, w);                         \
  } while (0)
