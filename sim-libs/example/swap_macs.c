#include "frame.h"

void swap_macs(uint8_t *frame)
{
	for (int i = 0; i < 6; i++) {
		uint8_t byte = frame[i];

		frame[i] = frame[6 + i];
		frame[6 + i] = byte;
	}
}
