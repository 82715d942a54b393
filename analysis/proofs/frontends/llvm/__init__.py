"""The front end for CUDA C++: clang's unoptimised LLVM IR and a contract in, a model out.

It runs the kernel once, on terms. Calls are inlined as they are met, and a thread's local variables live in
a `State`, so that the model has statements only for memory, barriers, loops and branches.
"""
