PYTHON ?= python3
BIN := .venv/bin

# Where ROS is sourced, the venv sees it and gets no ROS wheel, which would crash beside it.
ifdef ROS_DISTRO
VENV_OPTIONS := --system-site-packages
ROS_EXTRA := bags
# ROS's binaries break under another numpy than the system's.
KEEP_NUMPY := numpy==$(shell $(PYTHON) -c 'import numpy; print(numpy.__version__)')
else
ROS_EXTRA := demo
endif

# No topic leaves this host.
LOOPBACK := ROS_AUTOMATIC_DISCOVERY_RANGE=LOCALHOST ROS_LOCALHOST_ONLY=1

.PHONY: demo cell setup test lint gpu-test platforms weights

demo: .venv/.demo
	$(BIN)/dmp-saliency demo

cell: .venv/.cell
	$(BIN)/dmp-saliency simulate --overwrite

setup: .venv/.all

test: lint
	$(LOOPBACK) $(BIN)/pytest

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# make gpu-test BASELINES='a.onnx b.onnx'
gpu-test: .venv/.gpu
	$(LOOPBACK) $(BIN)/python tests/gpu_acceptance.py $(BASELINES)

platforms: setup
	$(LOOPBACK) .ci/colcon
	$(LOOPBACK) .ci/platform humble
	$(LOOPBACK) .ci/platform kilted

# make weights OSD=... TEXTURES=... ASSETS='...' URDFS='...' [DUTS=... ROOMS=... MESHES=...]
# The model card has the sources. Without DUTS, the weights are free of its terms.
# RECIPE=gpu trains the instance head and the ViT too, and needs a GPU.
RECIPE ?= shipped
SCENES ?= 24000
VALIDATION_SCENES ?= 200
DATA = data/$(RUN)
ifdef DUTS
RUN := shipped
PHOTOS := --photos '$(DUTS)/DUTS-TR-Image' --cutouts $(DATA)/objects --people $(DATA)/people
else
# Separate directories, or it would resume scenes and a run that were made with DUTS.
RUN := without-duts
WITHOUT_DUTS := $(foreach name,objects people scenery,--set 'train.$(name)={path: none, repeat: 0}') \
	--set 'export.terms=Trained on OSD and rendered scenes, from DINOv2 or ImageNet weights. The terms of the assets in the scenes apply.'
endif
ifneq ($(RECIPE),shipped)
RUN_SUFFIX := -$(RECIPE)
FAST_HEAD := --set network.embedding=8 --set network.proposal_count=32 --set network.proposal_width=64
endif
RUNS = runs/$(RUN)$(RUN_SUFFIX)
RENDER = $(BIN)/dmp-train render --figures $(DATA)/figures $(PHOTOS) \
	$(if $(TEXTURES),--textures '$(TEXTURES)') $(if $(ROOMS),--backdrops '$(ROOMS)') \
	$(if $(MESHES),--meshes '$(MESHES)')
FIT = $(BIN)/dmp-train fit --data $(DATA) --set 'train.osd.path=$(abspath $(OSD))' \
	$(WITHOUT_DUTS) $(FIT_OPTIONS)

weights: setup
	$(if $(OSD),,$(error set OSD to the directory of OSD's learning frames))
	$(if $(DUTS),for subject in objects people scenery; do \
		$(BIN)/dmp-train pick-duts '$(DUTS)' --subject $$subject --out $(DATA)/$$subject || exit; done)
	$(BIN)/dmp-train pose $(URDFS) --people --out $(DATA)/figures
	$(if $(ASSETS),$(BIN)/dmp-train pack $(ASSETS) --out $(DATA)/library)
	$(RENDER) --out $(DATA)/scenes --seed 5 --count $(SCENES) \
		$(if $(ASSETS),--library $(DATA)/library/train)
	$(RENDER) --out $(DATA)/validation --seed 7001 --count $(VALIDATION_SCENES) \
		$(if $(ASSETS),--library $(DATA)/library/held_out)
	$(FIT) training/recipes/$(RECIPE).yaml --out $(RUNS)/default
	$(FIT) training/recipes/fast.yaml --out $(RUNS)/fast --set teacher=$(RUNS)/default $(FAST_HEAD)
	for size in default fast; do \
		$(BIN)/dmp-train export $(RUNS)/$$size --out $(RUNS)/$$size/model || exit; done

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV_OPTIONS) .venv

.venv/.demo: setup.py | $(BIN)/pip
ifdef ROS_DISTRO
	PATH=$(BIN):$$PATH scripts/install_beside_ros
	$(BIN)/pip install --quiet --no-deps -e .
else
	$(BIN)/pip install --quiet -e '.[demo]'
endif
	touch $@

# A TensorRT that is already importable, as on a Jetson, is used in place of TensorRT-RTX.
.venv/.gpu: .venv/.demo
	$(BIN)/pip install --quiet $(KEEP_NUMPY) onnx
	$(BIN)/python -c 'import tensorrt' 2>/dev/null || \
		$(BIN)/pip install --quiet $(KEEP_NUMPY) -e '.[tensorrt-rtx]'
	touch $@

.venv/.cell: setup.py | $(BIN)/pip
	$(BIN)/pip install --quiet $(KEEP_NUMPY) -e '.[$(ROS_EXTRA),sim]'
	scripts/build_tf2_msgs .venv
	touch $@ .venv/.demo

.venv/.all: setup.py training/pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet $(KEEP_NUMPY) -e '.[$(ROS_EXTRA),eval,sim,test,dev]' -e 'training[figures]'
	scripts/build_tf2_msgs .venv
	touch $@ .venv/.demo .venv/.cell
