"""Drives the measurements for bench/run, and writes docs/performance.md from them."""
