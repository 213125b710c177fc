"""Intel GPUs under i915 and xe, from what an ordinary user may read: DRM fdinfo and sysfs."""
