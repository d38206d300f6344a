# The MAGMA targets of the Makefile one folder up. Packages land in ../output.

.PHONY: help FORCE

help:
	@$(MAKE) --no-print-directory -C .. help

magma-rocm%: export TARGET = $@
magma-rocm%: FORCE
	@$(MAKE) --no-print-directory -C .. "$$TARGET"
