# Each target is one call of the rocforge command line. `make help` lists them.

.DEFAULT_GOAL := help
.PHONY: help wheel libtorch publish test lint docs clean FORCE

BIN := .venv/bin
# Values reach the shell through the environment, so that they stay text.
FLAGS := $${SUPPLIER:+--supplier "$$SUPPLIER"} $${FROM:+--from "$$FROM"} \
	$${PROFILE:+--profile "$$PROFILE"} $${BUILDER:+--builder "$$BUILDER"} \
	$${PYTHON_VERSION:+--python "$$PYTHON_VERSION"}

define HELP
make magma-rocmX.Y      build and test MAGMA, and add it to the channel in output/
make miopen-rocmX.Y     the same for MIOpen
make pytorch-rocmX.Y    the same for PyTorch
make wheel, libtorch    export the PyTorch in output/, to output/exports/
make publish CHANNEL=…  publish output/ to a folder, s3://BUCKET/PREFIX or anaconda://OWNER
make test               run the tests
make lint               run ruff, mypy and shellcheck
make docs               update the README from the release table
make clean              delete output/ and .venv/; the cache stays

PYTORCH_ROCM_ARCH       GPU targets, or all; by default this machine's, else gfx90a
SUPPLIER                local, debian or amd
FROM                    source, or binary to repackage the supplier's build
PROFILE                 release or quick
BUILDER                 conda-build or boa
PYTHON_VERSION          for PyTorch
MAX_JOBS                compilers at once
ARGS                    any other options, as a shell would read them
endef

help:
	@: $(info $(HELP))

define product
$(1)-rocm%: export RELEASE = $$*
$(1)-rocm%: FORCE
	@scripts/bootstrap.sh
	@$(BIN)/rocforge build $(1) --rocm "$$$$RELEASE" $$(FLAGS) $$(ARGS)
endef
$(foreach what,magma miopen pytorch,$(eval $(call product,$(what))))

wheel libtorch:
	@scripts/bootstrap.sh
	@$(BIN)/rocforge export $@ $${PYTHON_VERSION:+--python "$$PYTHON_VERSION"} $(ARGS)

publish:
	@scripts/bootstrap.sh s3
	@$(BIN)/rocforge publish output --to "$$CHANNEL" $(ARGS)

test:
	@scripts/bootstrap.sh dev
	@$(BIN)/pytest --numprocesses=2 --dist=loadfile $(ARGS)

lint:
	@scripts/bootstrap.sh dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy --strict src
	$(BIN)/shellcheck --external-sources .ci/run $(wildcard scripts/*.sh magma/*.sh recipes/*/*.sh)

docs:
	@scripts/bootstrap.sh
	$(BIN)/python scripts/update_readme.py

clean:
	rm -rf output .venv
