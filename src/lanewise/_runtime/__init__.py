"""The state between `ti.init` and `ti.reset`: the options, the device, its memory, and kernels' messages."""
