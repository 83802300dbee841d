"""PFF-Net (Li et al., "Patch Feature Fitting for Point Cloud Normal Estimation", IEEE TVCG 2025)."""
