"""The files that PyTorch writes: profiler traces and flight recorder dumps."""
