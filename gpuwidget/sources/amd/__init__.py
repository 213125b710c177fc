"""AMD GPUs, through amdgpu's sysfs files and KFD, the kernel side of ROCm."""
