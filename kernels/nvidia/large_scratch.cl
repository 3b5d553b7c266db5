// Local memory of up to 226 KiB, for the target sm_90a. driver/hopper.py explains the marks. In the
// first build the kernel ends here, which saves the time to assemble it.

#define DECLARE_LARGE_SCRATCH(bytes)                                   \
  ulong scratch_address;                                               \
  __asm__ volatile("{\n"                                               \
                   "//sm_90a .shared .align 1024 .b8 memory[%1];\n"    \
                   "//sm_90a mov.u64 %0, memory;\n"                    \
                   "exit; //first build only\n"                        \
                   "}" : "=l"(scratch_address) : "n"(bytes));          \
  __local float4* scratch = (__local float4*)scratch_address
