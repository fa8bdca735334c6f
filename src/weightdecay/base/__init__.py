"""Errors, checks, threads, files, text and devices, which every other layer uses."""
