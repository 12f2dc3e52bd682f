"""Draws with wgpu. Shaders fetch their own vertices from storage buffers, so one layout serves every kind of shape."""
