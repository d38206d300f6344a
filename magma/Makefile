# Passes every target to the Makefile one folder up. Packages land in ../output.

.PHONY: help FORCE
.SUFFIXES:

help:
	@$(MAKE) --no-print-directory -C .. help

Makefile: ;
%: export TARGET = $@
%: FORCE
	@$(MAKE) --no-print-directory -C .. "$$TARGET"
