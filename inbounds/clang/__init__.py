"""Runs clang on a user's CUDA C++, and proves the kernels in what it prints."""
