/* The layout of a BlueField-3 DPA image, for LLD. It serves Rust and C alike.
 *
 * There is no start-up code, and no stack, heap or thread-local segment: the firmware zero-fills
 * .bss and its RTOS supplies the rest. Nothing sets gp, so __global_pointer$ is left undefined,
 * which keeps the linker from addressing through it. */

MEMORY
{
  CODE (rx) : ORIGIN = 0x40000000, LENGTH = 128M
  DATA (rw) : ORIGIN = 0x80000000, LENGTH = 128M
}

PHDRS
{
  code PT_LOAD FLAGS(5);
  data PT_LOAD FLAGS(6);
}

/* Never run: the host finds each entry point by its symbol. */
ENTRY(__dpa_code_start)
__dpa_code_start = ABSOLUTE(ORIGIN(CODE));

SECTIONS
{
  .text : {
    KEEP(*(.text.dpa_entry*))
    *(.text .text.*)
  } > CODE :code

  .rodata : { *(.rodata .rodata.* .srodata .srodata.*) } > CODE :code

  /* The FlexIO device interface that the code follows: 25.01. */
  .flexio_dev_ver : ALIGN(8) { QUAD(0x19010000) } > CODE :code

  /* FlexIO 26.04 has a debug buffer for the firmware here, so no static may be. */
  .dpa.debug_buffer : { BYTE(0) . = ALIGN(64); } > DATA :data

  /* The RTOS interface. */
  .flexio_os_ver : ALIGN(8) {
    __dpa_os_ver = .;
    QUAD(0x0301FFFF)
  } > DATA :data

  .got : { *(.got .got.*) } > DATA :data
  .data : { *(.data .data.* .sdata .sdata.*) } > DATA :data
  .bss : { *(.sbss .sbss.* .bss .bss.* COMMON) } > DATA :data

  /* Log formats. The address of each is its offset and its id; the first byte keeps ids from
   * being 0, which a compiler assumes no address is. Load one with `lui rd, %hi(sym)` and
   * `addi rd, rd, %lo(sym)`: LLD relaxes the pair to a single `li` for ids below 2048. */
  .dpa.log 0 (INFO) : {
    BYTE(0)
    KEEP(*(.dpa.log*))
  }

  /* One JSON record a line, describing the entry points. */
  .dpa.manifest 0 (INFO) : { KEEP(*(.dpa.manifest*)) }

  /* Disassemblers read the instruction set from the first section of this type. */
  .riscv.attributes 0 : { *(.riscv.attributes) }

  /* Build attributes of vendor "nvidia": for the whole file, tag 2 (model) is 2 (BlueField-3).
   * The loader puts the device's own model there. */
  .dpa.attributes 0 (TYPE = 0x70000003) : {
    BYTE(0x41) LONG(18)
    BYTE(0x6E) BYTE(0x76) BYTE(0x69) BYTE(0x64) BYTE(0x69) BYTE(0x61) BYTE(0)
    BYTE(1) LONG(7)
    BYTE(2) BYTE(2)
  }

  /* Nothing unwinds on the device; debuggers read .debug_frame. */
  /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
