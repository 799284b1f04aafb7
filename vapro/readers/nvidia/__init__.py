"""NVIDIA's tools: Nsight Systems and NCCL Inspector."""
