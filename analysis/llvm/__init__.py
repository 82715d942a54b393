"""LLVM IR as clang prints it: its text, its debug information, and the structure of its control flow."""
