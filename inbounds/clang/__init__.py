"""Runs clang on a user's CUDA C++, and finds the kernels and their contracts in what it prints."""
