# Sourced by the scripts beside it. It installs the cross toolchain once, and points cargo at it.
#
# conda-forge's compiler links against glibc 2.17, and its Rust is our minimum version, which is
# thereby tested.
root=$(cd "$(dirname "${BASH_SOURCE[0]}")/../.." && pwd)
work=${TRT_CROSS_DIR:-$root/target/jetson}
toolchain=$work/toolchain
triple=aarch64-unknown-linux-gnu
cross=$toolchain/bin/aarch64-conda-linux-gnu
setting() { sed -n "s/^$1 = \"\(.*\)\"/\1/p" "$root/Cargo.toml"; }
fail() { printf 'error: %s\nhelp: %s\n' "$1" "$2" >&2; exit 1; }

rust=$(setting rust-version)
if [ ! -f "$toolchain/has-rust-$rust" ]; then
  conda=$(type -P micromamba mamba conda | head -n 1) || true
  [ -n "$conda" ] || fail "the cross toolchain comes from conda-forge" "install micromamba, mamba or conda"
  rm -rf "$toolchain"
  "$conda" create --quiet --yes --prefix "$toolchain" --override-channels --channel conda-forge \
    "rust=$rust" "rust-std-$triple=$rust" gxx_linux-aarch64 sysroot_linux-aarch64=2.17 patchelf >&2
  touch "$toolchain/has-rust-$rust"
fi

cross_cargo() {
  PATH=$toolchain/bin:$PATH RUSTC=$toolchain/bin/rustc \
    CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER=$cross-gcc \
    CC_aarch64_unknown_linux_gnu=$cross-gcc CXX_aarch64_unknown_linux_gnu=$cross-g++ \
    AR_aarch64_unknown_linux_gnu=$cross-ar \
    "$toolchain/bin/cargo" "$@" --manifest-path "$root/Cargo.toml" --release --locked \
    --target $triple --target-dir "$work/build"
}
built=$work/build/$triple/release
