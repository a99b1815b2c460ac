# docs/c.md says how to build this and run it.
project('echo', 'c', default_options: ['warning_level=2', 'werror=true'])

device = custom_target('device',
  input: ['device.c', 'answer.c', 'swap_macs.c'],
  depend_files: ['echo.h', 'frame.h'],
  output: 'device.a',
  command: [find_program('dpacc'), '@INPUT@', '-o', '@OUTPUT@', '-hostcc=cc', '-mcpu=nv-dpa-bf3',
            '--app-name=echo_app', '--devicecc-options=-Wall,-Wextra,-Werror'])

executable('echo', 'host.c', device,
  dependencies: [dependency('libflexio'), dependency('libibverbs'), dependency('libmlx5')])
