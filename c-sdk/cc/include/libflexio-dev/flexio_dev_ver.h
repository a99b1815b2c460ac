/* The release of the device's interface. */

#pragma once
#pragma clang system_header

#define FLEXIO_DEV_VER_MAJOR_OFFS 24
#define FLEXIO_DEV_VER_MINOR_OFFS 16
#define FLEXIO_DEV_VER(major, minor, patch) \
	((major) * 1UL << FLEXIO_DEV_VER_MAJOR_OFFS | (minor) * 1UL << FLEXIO_DEV_VER_MINOR_OFFS | (patch))

#define FLEXIO_DEV_VER_LATEST FLEXIO_DEV_VER(255, 255, 65535)
#define FLEXIO_DEV_CURRENT_VERSION FLEXIO_DEV_VER(25, 1, 0)
#define FLEXIO_DEV_LAST_SUPPORTED_VERSION FLEXIO_DEV_VER(0, 0, 0)
