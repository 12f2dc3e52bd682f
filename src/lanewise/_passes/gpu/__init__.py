"""Maps a lowered task to the threads of a GPU. CUDA, Metal and Vulkan share these."""
