# Each command installs the system packages that it lacks; ci/need lists them.

.PHONY: module bundled run lint test bench clean
.NOTPARALLEL:

# build/ngx_http_throttle_module.so, for the nginx on PATH or the tree in NGINX_SOURCE_DIR.
module:
	@ci/build system

# build/bundled/: an nginx of our own, and the module for it.
bundled:
	@ci/build bundled

# The demo, on 127.0.0.1:8080 or PORT.
run: bundled
	@ci/demo

lint: bundled
	@ci/lint

test: lint
	@ci/cargo-test
	@ci/check-demo
	@ci/prove

# ONLY="time memory" picks sections, and ROUNDS sets how often each timing is repeated.
bench: module
	@ci/bench $(if $(ROUNDS),--rounds $(ROUNDS)) $(ONLY)

clean:
	rm -rf build target
