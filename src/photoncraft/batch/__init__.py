"""Denoising many files unattended."""
