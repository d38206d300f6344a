# A stand-in for the rules that make MAGMA's HIP sources. Like those, they call `python`.
# MAGMA 2.9.0's know no GPU after gfx942 and gfx1033, and stop unless make.inc names one that they do.
.PHONY: generate

-include make.inc
GPU_TARGET ?= gfx900
ifeq ($(filter gfx80% gfx90% gfx94% gfx101% gfx103%,$(GPU_TARGET)),)
$(error GPU_TARGET names no GPU that this Makefile knows)
endif

generate:
	python tools/generate.py sources

CMake.src.hip: generate
	python tools/generate.py list
