/* What happens to each frame. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Turns a frame into its answer, if it should have one. */
bool answer(uint8_t *frame, size_t length);

/* The frame has at least 12 bytes. */
void swap_macs(uint8_t *frame);
