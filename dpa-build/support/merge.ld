/* Prepares the Rust object for dpacc, whose linker script does not know these two sections.
 * Merged and not loaded, each passes through that link under its own name, at address 0. */
SECTIONS
{
  .dpa.log 0 (INFO) : { BYTE(0) *(.dpa.log*) }
  .dpa.manifest 0 (INFO) : { *(.dpa.manifest*) }
}
