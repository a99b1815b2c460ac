#!/bin/sh
# build-device.sh ARCHIVE APP INCLUDE PROGRAM.c LIBRARY.c, with each way of spelling an option.
set -eu
archive=$1 app=$2 include=$3 program=$4 library=$5

dpacc --version | grep -Eq 'dpacc version [0-9]+\.[0-9]+\.[0-9]+\.[0-9]+$'
device="-Wall, -Wextra, -Wpedantic, -Werror, -Wdouble-promotion, -Wmissing-prototypes, -Wstrict-prototypes"
device="$device -ffreestanding -mcmodel=medany -mabi=lp64 -mno-relax -nostdlib -finline-limit=600 -gdwarf-4"
device="$device -DE_MODE_LE -DFLEXIO_DEV_ALLOW_EXPERIMENTAL_API -I/no/such/directory -I$include ${OPTIMISE:--O2} "
chips=nv-dpa-bf3,nv-dpa-cx7,nv-dpa-cx8

dpacc "$library" -o "lib$app" --gen-libs -flto -mcpu=$chips -hostcc=gcc --devicecc-options="$device"
mv "lib${app}_device.a" "lib$app.a"
rm "lib${app}_host.a"

dpacc -hostcc gcc "$program" --output-file "$archive" --app-name="$app" -flto -mcpu $chips -disable-asm-checks \
    -hostcc-options="-fPIC,-Wall,-Werror,-DFLEXIO_ALLOW_EXPERIMENTAL_API" --devicecc-options "$device" \
    --device-libs="-L. -L/no/such/directory -lflexio_dev" --devicelink-options="-l$app,"
