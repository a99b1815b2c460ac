# Programs in the style of public FlexIO code. host-loader/tests/cli/c_sdk.rs builds and runs them.
project('programs', 'c', 'cpp', default_options: ['warning_level=2', 'werror=true'])

example = meson.current_source_dir() / '../../sim-libs/example'
libraries = [dependency('libflexio'), dependency('libibverbs'), dependency('libmlx5'), dependency('threads')]
script = find_program('build-device.sh')

old = custom_target('old', input: ['old.c', 'old_library.c'], output: 'old.a',
  command: [script, '@OUTPUT@', 'echo_app', example, '@INPUT@'])
executable('echo-old', example / 'host.c', old, dependencies: libraries)

calls = custom_target('calls', input: ['calls.c', 'libc.c'], output: 'calls.a',
  command: [script, '@OUTPUT@', 'calls_app', example, '@INPUT@'])
executable('calls', 'calls.cpp', 'libc.c', calls, dependencies: libraries, c_args: ['-w', '-fno-builtin'])
