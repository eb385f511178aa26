"""The few things that differ between the CPU and CUDA."""
