"""Metal and Vulkan, through wgpu. All that tells the two apart is a `Profile`."""
