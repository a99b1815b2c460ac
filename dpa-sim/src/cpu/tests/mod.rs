mod fuzz;
mod llvm;
mod qemu;
mod random_program;
mod words;
