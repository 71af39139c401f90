// For a second, syntax-only pass, in which no pointer converts between the device and constant spaces.
// Program-scope variables cannot be declared so, and the errors that say so are ignored.
#pragma clang system_header
#undef constant
#define constant const __attribute__((opencl_global_host))
