"""Denoises photographs with a pixel-wise A3C."""
