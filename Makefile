.PHONY: module bundled

module:
	@ci/build system

bundled:
	@ci/build bundled
