"""Prints WGSL, for Metal and Vulkan."""
