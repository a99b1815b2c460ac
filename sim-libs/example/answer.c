#include <libflexio-dev/flexio_dev.h>

#include "frame.h"

bool answer(uint8_t *frame, size_t length)
{
	if (length < 14)
		return false;
	/* An answer would come from a group address. */
	if (frame[0] & 1) {
		flexio_dev_print("dropped a multicast of %zu bytes, type %#06x\n", length, frame[12] << 8 | frame[13]);
		return false;
	}
	swap_macs(frame);
	return true;
}
