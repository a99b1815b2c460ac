/* The release of the host's interface. */

#pragma once

#define FLEXIO_VER_MAJOR_OFFS 24
#define FLEXIO_VER_MINOR_OFFS 16
#define FLEXIO_VER(major, minor, patch) \
	((major) * 1UL << FLEXIO_VER_MAJOR_OFFS | (minor) * 1UL << FLEXIO_VER_MINOR_OFFS | (patch))

#define FLEXIO_VER_LATEST FLEXIO_VER(255, 255, 65535)
#define FLEXIO_CURRENT_VERSION FLEXIO_VER(25, 1, 0)
#define FLEXIO_LAST_SUPPORTED_VERSION FLEXIO_VER(0, 0, 0)
