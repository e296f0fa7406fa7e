"""Denoising many files unattended."""

SETTLE_SECONDS = 5.0  # of quiet, after which a watched file counts as finished
