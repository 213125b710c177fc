"""What AMD and Intel share: cards that Linux's DRM subsystem describes in plain files."""
