PHDRS
{
  code PT_LOAD FLAGS(5);
  data PT_LOAD FLAGS(6);
}

ENTRY(sample)

SECTIONS
{
  .text 0x40000000 : { *(.text*) *(.rodata* .srodata*) } :code
  .data 0x80000000 : { *(.data* .sdata*) } :data
  .bss : { *(.bss* .sbss*) } :data
  /DISCARD/ : { *(.eh_frame*) }
}
