"""Resolving a request into the packages to build. It needs no ROCm, network or conda."""
