#!/bin/sh
# Cargo runs the compiler through this script, so that an image does not depend on where its sources
# are. RUSTFLAGS cannot do that: they are the same for every crate, and `core` is rebuilt when they
# change. src/source_paths.rs maps the new paths back for gdb.

# Not a compilation: cargo is asking the compiler about itself.
[ -n "$CARGO_PKG_NAME" ] || exec "$@"

real=$CARGO_MANIFEST_DIR
if [ . -ef "$DPA_BUILD_WORKSPACE" ]; then
    # Cargo compiles the workspace's own crates from its root.
    real=$DPA_BUILD_WORKSPACE remapped=.
elif [ "${real#"$DPA_BUILD_RUST_SRC"/}" != "$real" ]; then
    remapped=/rust/library/${real#"$DPA_BUILD_RUST_SRC"/}
elif [ -e "$real/Cargo.toml.orig" ]; then
    remapped=/crates/$CARGO_PKG_NAME-$CARGO_PKG_VERSION
else
    remapped=/crates/$CARGO_PKG_NAME
fi

# Symbol names hash `-C metadata`, and cargo's value hashes the absolute path of any crate outside
# the workspace. This value tells crates apart without that, even two commits of one repository.
metadata="$remapped $CARGO_PKG_NAME $CARGO_PKG_VERSION"
case $remapped:$real in
/crates/*/git/checkouts/*) metadata="$metadata ${real##*/git/checkouts/}" ;;
esac
for argument; do
    shift
    case $argument in
    metadata=*) argument=metadata=$metadata ;;
    esac
    set -- "$@" "$argument"
done

# The last prefix that matches wins. The scope leaves the real paths in warnings and errors.
exec "$@" --remap-path-scope=object \
    "--remap-path-prefix=$(pwd -P)=$remapped" \
    "--remap-path-prefix=$real=$remapped" \
    ${OUT_DIR:+"--remap-path-prefix=$OUT_DIR=/generated/$CARGO_PKG_NAME"}
