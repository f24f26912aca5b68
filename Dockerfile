# The official nginx image, with the module installed and loaded.
#
#     docker build --tag nginx-throttle [--build-arg NGINX_TAG=1.30] .
#
# UNTESTED: no Docker engine has built this file yet. The tag must be one of Debian's, not Alpine's.

ARG NGINX_TAG=1.30

FROM rust:1-slim AS rust

# Built in the image that it will run in, for the same nginx and the same C library.
FROM nginx:${NGINX_TAG} AS build
COPY --from=rust /usr/local/cargo /usr/local/cargo
COPY --from=rust /usr/local/rustup /usr/local/rustup
ENV CARGO_HOME=/usr/local/cargo RUSTUP_HOME=/usr/local/rustup

WORKDIR /usr/src/nginx
RUN curl --fail --silent --show-error --output ../nginx.tar.gz "https://nginx.org/download/nginx-$NGINX_VERSION.tar.gz" \
    && tar --extract --strip-components 1 --file ../nginx.tar.gz

WORKDIR /usr/src/ngx-throttle
COPY . .
RUN ci/need build \
    && make module NGINX_SOURCE_DIR=/usr/src/nginx \
    && strip --strip-debug build/ngx_http_throttle_module.so

FROM nginx:${NGINX_TAG}
COPY --from=build /usr/src/ngx-throttle/build/ngx_http_throttle_module.so /usr/lib/nginx/modules/
RUN sed -i '1i load_module modules/ngx_http_throttle_module.so;' /etc/nginx/nginx.conf && nginx -t
