# A stand-in for the rules that make MAGMA's HIP sources. Like those, they call `python`.
.PHONY: generate

generate:
	python tools/generate.py sources

CMake.src.hip: generate
	python tools/generate.py list
