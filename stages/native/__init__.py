"""What the compiled kernels of all stages share. A stage's own kernels sit beside that stage.

jit          compiles a function with numba and caches the machine code
link_only    keeps numba from optimizing each subroutine by itself, which saves a fifth of the compiling
pointers     unchecked memory access inside kernels: pointers, copies, atomic steps, prefetching and bit masks
addresses    reads mapped files by address
simd_bytes   vectors of 32 bytes, for the JSON kernel
simd_floats  vectors of 8 numbers, for the Unigram kernel
spans        many texts in one buffer, which is how kernels receive text
primitives   the frozen hash and shuffle, whose loops are in `shuffle_kernel`
unicode      frozen Unicode properties
utf8, nfc    decode and normalize text inside kernels

Editing a file recompiles every kernel that uses it, and all kernels use `jit`.
"""
